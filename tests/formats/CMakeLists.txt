tandem_add_test(formats LIBRARIES tandem_io DEPENDS core_test_sim)
add_subdirectory(tflite)
