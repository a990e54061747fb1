cmake_minimum_required(VERSION 3.25)
project(Tandem VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Runs one neural network across CPU and GPU at once")

option(TANDEM_BUILD_APPS "Build the tandem command and the graph_* programs" ${PROJECT_IS_TOP_LEVEL})
option(TANDEM_BUILD_OPENCL "Build the OpenCL plugin" ON)
option(TANDEM_BUILD_VULKAN "Build the Vulkan plugin, if the Vulkan SDK is there" ON)
option(TANDEM_BUILD_ISOLATION "Let a plugin run in a child process, which needs glibc" ON)
option(TANDEM_BUILD_PYTHON "Add the target tandem_python, which pip builds" OFF)
option(TANDEM_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TANDEM_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(TANDEM_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")
set(TANDEM_LINKED_PLUGINS "" CACHE STRING
  "Plugins to link into libtandem.so: names such as reference;neon, or targets")

include(cmake/BuildSettings.cmake)

add_subdirectory(plugins)
add_subdirectory(core)
if(TANDEM_BUILD_APPS)
  add_subdirectory(apps)
elseif(TANDEM_BUILD_TESTS)
  add_subdirectory(apps/io)
endif()
include(cmake/Install.cmake)
include(cmake/LinkedPlugins.cmake)
# At the very end, so that an enclosing project can name plugins of its own.
cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR}
  CALL tandem_link_plugins tandem ${TANDEM_LINKED_PLUGINS})
if(TANDEM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks/gpu)
  add_subdirectory(benchmarks/planner)
endif()

include(cmake/Unity.cmake)
tandem_unite_sources(${PROJECT_SOURCE_DIR})
