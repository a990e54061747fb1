tandem_add_test(fuzz LIBRARIES tandem_io tandem_gpu tflite_file_maker)

if(TANDEM_SANITIZE MATCHES "fuzzer")
  add_executable(fuzzer readers.cpp)
  target_link_libraries(fuzzer PRIVATE tandem_test_support tandem_io tandem_gpu tflite_file_maker)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzer tandem_plugin_reference)
endif()
