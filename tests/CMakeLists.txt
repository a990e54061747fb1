find_package(Catch2 REQUIRED)
include(Catch)

set(TANDEM_SHARED_DIRECTORY ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
  "Real models and pictures; tests that need them skip when the folder is absent")

# Programs and plugins made for tests stay out of the folders that the product searches.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-plugins)

# Test code takes far longer to compile than to run.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(tandem_test_support STATIC ${support_sources})
target_include_directories(tandem_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tandem_test_support PUBLIC Catch2::Catch2 tandem_internal)
# Catch2's runner is slow to compile and never changes. The planner's benchmark links the rest of
# this library, so what uses Catch2 stays out of that unit too.
set_source_files_properties(support/main.cpp support/open_graphs.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(support/paths.cpp PROPERTIES COMPILE_DEFINITIONS
  "TANDEM_SOURCE=\"${PROJECT_SOURCE_DIR}\";TANDEM_BUILD=\"${PROJECT_BINARY_DIR}\";TANDEM_SHARED=\"${TANDEM_SHARED_DIRECTORY}\";TANDEM_EMULATOR=\"${CMAKE_CROSSCOMPILING_EMULATOR}\"")

add_library(tflite_file_maker STATIC support/tflite/file_maker.cpp)
target_include_directories(tflite_file_maker PUBLIC ${FLATBUFFERS_INCLUDE_DIR})
target_compile_definitions(tflite_file_maker PUBLIC FLATBUFFERS_LOCALE_INDEPENDENT=0)
target_link_libraries(tflite_file_maker PUBLIC tandem_test_support)

# Adds a CTest test for each case of the program that matches `filter`, with the given properties.
# Cases tagged [large] get that label, and are left out under QEMU and the sanitizers; those tagged
# [full] run only in `./test.sh --full`.
function(tandem_add_cases name target filter)
  foreach(tier IN ITEMS "small;~[large]~[full]~[.]" "large;[large]~[full]" "full;[full]")
    list(POP_FRONT tier label)
    catch_discover_tests(${target} TEST_SPEC "${tier}${filter}" TEST_PREFIX "${name}: "
      PROPERTIES LABELS ${label} SKIP_REGULAR_EXPRESSION "SKIPPED:" TIMEOUT 900 ${ARGN})
  endforeach()
endfunction()

# Builds the .cpp files of the current folder into one program, and adds its cases.
function(tandem_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NO_CASES" "" "LIBRARIES;DEPENDS")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(target test_${name})
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE tandem_test_support ${arg_LIBRARIES})
  add_dependencies(${target} tandem_plugins ${arg_DEPENDS})
  if(NOT arg_NO_CASES)
    tandem_add_cases(${name} ${target} "")
  endif()
endfunction()

tandem_add_subdirectories()
