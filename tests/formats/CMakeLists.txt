tandem_add_test(formats LIBRARIES tandem_io)
add_subdirectory(tflite)
