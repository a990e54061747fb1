if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  return()
endif()

tandem_add_builtin_plugin(neon plugin.cpp kernels.cpp)
target_link_libraries(tandem_plugin_neon PRIVATE tandem_simd)
# GCC's first scheduling pass hoists loads until a full register tile spills.
set_source_files_properties(kernels.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
