# Builds and runs the frozen tests in tests/released. Their README says what they need from here.
set(release ${PROJECT_SOURCE_DIR}/tests/released/0.1.0)

add_test(NAME "released: no file has changed"
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_unchanged.sh)

if(NOT TANDEM_BUILD_APPS)
  return()
endif()

# Frozen code cannot follow new warnings, or new checks of clang-tidy.
add_compile_options(-w)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)

# Not tandem_add_plugin, which would put today's headers within reach.
add_library(released_c MODULE ${release}/plugins/released_c.c)
add_library(released_cpp MODULE ${release}/plugins/released_cpp.cpp)
set_target_properties(released_c released_cpp PROPERTIES PREFIX ""
  INCLUDE_DIRECTORIES ${release}/sdk LINK_LIBRARIES Threads::Threads)
# check-plugin gives its plain loops real work.
target_compile_options(released_cpp PRIVATE -O1)

file(GLOB sources ${release}/cpp/*.cpp)
add_executable(released_api ${sources})
target_link_libraries(released_api PRIVATE Tandem::tandem)
add_dependencies(released_api released_c released_cpp tandem_command tandem_graph_programs)

set(installation ${CMAKE_CURRENT_BINARY_DIR}/installation)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
set(environment
  GUARD_PROGRAMS=$<TARGET_FILE_DIR:tandem_command>
  GUARD_PLUGINS=$<TARGET_FILE_DIR:released_c>
  GUARD_CPP_PROGRAM=$<TARGET_FILE:released_api>
  GUARD_PREFIX=${installation}
  GUARD_EMULATOR=${emulator}
  GUARD_PROCESSOR=${CMAKE_SYSTEM_PROCESSOR})

# Further arguments are properties of the test.
function(tandem_add_released_test name label)
  add_test(NAME "released: ${name}" COMMAND python3 -B -m unittest test_${name}
    WORKING_DIRECTORY ${release})
  set_tests_properties("released: ${name}" PROPERTIES
    LABELS ${label} TIMEOUT 900 ENVIRONMENT "${environment}" ${ARGN})
endfunction()

foreach(name IN ITEMS plugins cpp command graph_programs files)
  tandem_add_released_test(${name} small)
endforeach()
tandem_add_released_test(large large)
if(TARGET tandem_plugin_opencl)
  tandem_add_released_test(gpu.OpenCL small)
  tandem_add_released_test(gpu.OpenCLTarget large)
endif()
if(TARGET tandem_plugin_vulkan)
  tandem_add_released_test(gpu.Vulkan small)
endif()

add_test(NAME "released: installing"
  COMMAND sh -c [[rm -rf "$2" && "$0" --install "$1" --prefix "$2"]]
    ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${installation})
set_tests_properties("released: installing" PROPERTIES LABELS large FIXTURES_SETUP installation)
tandem_add_released_test(projects large FIXTURES_REQUIRED installation)
