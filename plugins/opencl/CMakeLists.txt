if(NOT TANDEM_BUILD_OPENCL)
  return()
endif()
# The loader is opened at run time, so only the headers are needed.
find_path(OpenCL_INCLUDE_DIR CL/cl.h REQUIRED)

# Each kernel file becomes an entry {"name", "text"} of a list that kernel_source.cpp includes.
get_target_property(shared tandem_gpu KERNEL_FOLDERS)
list(TRANSFORM shared APPEND /*.kernel)
file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.cl ${shared})
set(embedded "")
foreach(file IN ITEMS ${PROJECT_SOURCE_DIR}/plugins/gpu/job.h ${kernel_files})
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND embedded "{\"${name}\", R\"kernel(${text})kernel\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
file(CONFIGURE OUTPUT kernel_files.inc CONTENT "@embedded@" @ONLY)

tandem_add_builtin_plugin(opencl
  api.cpp backend.cpp context.cpp device.cpp drivers.cpp hardware.cpp job_tables.cpp
  kernel_library.cpp kernel_source.cpp program.cpp queue.cpp)
target_include_directories(tandem_plugin_opencl PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(tandem_plugin_opencl SYSTEM PRIVATE ${OpenCL_INCLUDE_DIR})
target_compile_definitions(tandem_plugin_opencl PRIVATE
  CL_TARGET_OPENCL_VERSION=120 TANDEM_VERSION="${PROJECT_VERSION}")
target_link_libraries(tandem_plugin_opencl PRIVATE tandem_gpu ${CMAKE_DL_LIBS})
