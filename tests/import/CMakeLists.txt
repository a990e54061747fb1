tandem_add_test(import LIBRARIES tandem_io)
add_subdirectory(tflite)
