cmake_minimum_required(VERSION 3.25)
project(Tandem VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Runs one neural network across CPU and GPU at once")

option(TANDEM_BUILD_APPS "Build the tandem command and the graph_* programs" ${PROJECT_IS_TOP_LEVEL})
option(TANDEM_BUILD_OPENCL "Build the OpenCL plugin" ON)
option(TANDEM_BUILD_VULKAN "Build the Vulkan plugin, if the Vulkan SDK is there" ON)
option(TANDEM_BUILD_PYTHON "Add the target tandem_python, which pip builds" OFF)
option(TANDEM_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TANDEM_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(TANDEM_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(cmake/BuildSettings.cmake)

add_subdirectory(plugins)
add_subdirectory(core)
if(TANDEM_BUILD_APPS)
  add_subdirectory(apps)
endif()
include(cmake/Install.cmake)
if(TANDEM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks/planner)
endif()

include(cmake/Unity.cmake)
tandem_unite_sources(${PROJECT_SOURCE_DIR})
