set(public_headers $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/plugins/sdk/include>)

# The tests link these with their own copy of core.
add_library(tandem_c_objects OBJECT c_api.cpp options.cpp)
target_include_directories(tandem_c_objects PRIVATE ${public_headers} ..)
target_link_libraries(tandem_c_objects PRIVATE fmt::fmt)
target_compile_definitions(tandem_c_objects PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")

# A library of its own, because its soname stays while libtandem's changes with each minor version.
add_library(tandem_c SHARED)
add_library(Tandem::c ALIAS tandem_c)
target_include_directories(tandem_c PUBLIC ${public_headers})
target_link_libraries(tandem_c PRIVATE tandem_c_objects tandem fmt::fmt)
target_link_options(tandem_c PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(tandem_c PROPERTIES EXPORT_NAME c SOVERSION 1 INSTALL_RPATH $ORIGIN)
