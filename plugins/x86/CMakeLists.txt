if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()

tandem_add_builtin_plugin(x86
  plugin.cpp sse2.cpp sse2_bytes.cpp avx2.cpp avx2_bytes.cpp avx512.cpp bf16.cpp vnni.cpp amx.cpp
  sse2_blocks.cpp avx2_blocks.cpp vnni_blocks.cpp avx2_paired.cpp avx2_outliers.cpp)
target_link_libraries(tandem_plugin_x86 PRIVATE tandem_simd)
set_source_files_properties(avx2.cpp avx2_bytes.cpp avx2_blocks.cpp avx2_paired.cpp avx2_outliers.cpp
  PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
set_source_files_properties(avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma")
set_source_files_properties(bf16.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bf16;-mavx512bw;-mfma")
set_source_files_properties(amx.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bw")
set_source_files_properties(vnni.cpp vnni_blocks.cpp PROPERTIES
  COMPILE_OPTIONS "-mavx512vnni;-mavx512bw;-mfma")
