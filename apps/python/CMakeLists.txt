if(NOT TANDEM_BUILD_PYTHON)
  return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# The runtime is linked in and kept private, so nothing clashes with other packages' libraries.
# The file's name has no platform tag, since a cross build would take the building machine's.
Python_add_library(tandem_python MODULE EXCLUDE_FROM_ALL
  context.cpp frames.cpp loaded_model.cpp module.cpp native_calls.cpp)
set_target_properties(tandem_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(tandem_python PRIVATE pybind11::headers tandem_app_common tandem_networks)
target_link_options(tandem_python PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map")
add_dependencies(tandem_python tandem_command)

install(TARGETS tandem_python LIBRARY DESTINATION lib COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${PROJECT_SOURCE_DIR}/tools/fetch_weights.py DESTINATION . RENAME _fetch_weights.py
  COMPONENT python EXCLUDE_FROM_ALL)

set(TANDEM_BUNDLED_PACKAGES "" CACHE STRING
  "Debian's packages whose code is inside the wheel, and whose licences go with it")
foreach(package IN LISTS TANDEM_BUNDLED_PACKAGES)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION share/licences
    RENAME ${package}.txt COMPONENT python EXCLUDE_FROM_ALL)
endforeach()
