if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  return()
endif()

tandem_add_builtin_plugin(neon plugin.cpp kernels.cpp)
target_link_libraries(tandem_plugin_neon PRIVATE tandem_simd)
# GCC's first scheduling pass hoists loads until a full register tile spills. The other options keep
# it from pairing vector loads, which stalls an in-order core and gains nothing on the others.
set(options -fno-schedule-insns -fno-schedule-fusion -fno-peephole2 -mtune=cortex-a55)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS "${options}")
endif()
