# Host logic that needs no GPU API. It is built only when a plugin links it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tandem_gpu STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(tandem_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(tandem_gpu PUBLIC Tandem::plugin_common)
set_target_properties(tandem_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)

# GLSL has no enums, so the kernels get the numbers of common::Function as constants. Clamp, the
# first, is in job.h.
get_target_property(folders Tandem::plugin_common INTERFACE_INCLUDE_DIRECTORIES)
string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^>]*)>" "\\1" folders "${folders}")
find_file(header tandem/common/functions.h PATHS ${folders}
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
string(REGEX REPLACE "(.*)X\\(Clamp,(.*)" "\\2\\1" text "${text}")
string(REGEX MATCHALL "\n  X\\([A-Za-z0-9]+" rows "${text}")
set(constants "")
set(number 0)
foreach(row IN LISTS rows)
  math(EXPR number "${number} + 1")
  string(REPLACE "\n  X(" "k" name ${row})
  string(APPEND constants "CONSTANT(${name}, ${number});\n")
endforeach()
file(CONFIGURE OUTPUT function_numbers.kernel CONTENT "${constants}")
set_target_properties(tandem_gpu PROPERTIES
  KERNEL_FOLDERS "${CMAKE_CURRENT_SOURCE_DIR}/kernels;${CMAKE_CURRENT_BINARY_DIR}"
  JOB_HEADER ${CMAKE_CURRENT_SOURCE_DIR}/job.h)
