# Builds inside Tandem's tree, or by itself against an installed Tandem.
if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  project(TandemVulkan LANGUAGES CXX)
  find_package(Tandem REQUIRED)
  set(PROJECT_VERSION ${Tandem_VERSION})
  add_subdirectory(${Tandem_DIR}/../../../share/tandem/gpu gpu)
elseif(NOT TANDEM_BUILD_VULKAN)
  return()
endif()

# The loader is opened at run time, so its library need not be found.
find_package(Vulkan 1.3 QUIET COMPONENTS glslangValidator)
if(NOT Vulkan_VERSION VERSION_GREATER_EQUAL 1.3 OR NOT Vulkan_GLSLANG_VALIDATOR_EXECUTABLE)
  if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    message(FATAL_ERROR "The Vulkan plugin needs Vulkan 1.3's headers and glslang")
  endif()
  message(STATUS "Left out: the Vulkan plugin, which needs Vulkan 1.3's headers and glslang")
  return()
endif()

set(sources api.cpp backend.cpp commands.cpp context.cpp device.cpp hardware.cpp host_copies.cpp
  instance.cpp khr_matrices.cpp litmus.cpp memory.cpp pipelines.cpp program.cpp queue.cpp shader.cpp
  timer.cpp)
if(COMMAND tandem_add_builtin_plugin)
  set(target tandem_plugin_vulkan)
  tandem_add_builtin_plugin(vulkan ${sources})
else()
  set(target vulkan)
  tandem_add_plugin(vulkan ${sources})
  install(TARGETS vulkan LIBRARY DESTINATION lib/tandem)
endif()
target_link_libraries(${target} PRIVATE tandem_gpu ${CMAKE_DL_LIBS})
target_include_directories(${target} SYSTEM PRIVATE ${Vulkan_INCLUDE_DIR})
target_compile_definitions(${target} PRIVATE VK_NO_PROTOTYPES TANDEM_VERSION="${PROJECT_VERSION}")
target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

include(shaders.cmake)
