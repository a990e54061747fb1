if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  return()
endif()

set(kernels kernels.cpp depthwise.cpp bytes.cpp dot.cpp i8mm.cpp fp16.cpp bf16.cpp
  blocks.cpp dot_blocks.cpp i8mm_blocks.cpp)
tandem_add_builtin_plugin(neon plugin.cpp issue.cpp sme2.cpp ${kernels})
target_link_libraries(tandem_plugin_neon PRIVATE tandem_simd)
# GCC's first scheduling pass hoists loads until a full register tile spills. The other options keep
# it from pairing vector loads, which stalls an in-order core and gains nothing on the others.
set(options -fno-schedule-insns -fno-schedule-fusion -fno-peephole2 -mtune=cortex-a55)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${options}")
endif()
set_property(SOURCE dot.cpp dot_blocks.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+dotprod)
set_property(SOURCE i8mm.cpp i8mm_blocks.cpp APPEND PROPERTY
  COMPILE_OPTIONS -march=armv8.2-a+dotprod+i8mm)
set_property(SOURCE fp16.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+fp16)
set_property(SOURCE bf16.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+bf16)
