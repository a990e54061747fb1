# The example plugin, moved to TFLite's domain.
set(cube ${PROJECT_SOURCE_DIR}/examples/cube_plugin/cube.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cube})
file(READ ${cube} source)
string(REPLACE com.example tflite.custom source "${source}")
file(CONFIGURE OUTPUT cube.c CONTENT "${source}" @ONLY)
tandem_add_plugin(tflite_cube ${CMAKE_CURRENT_BINARY_DIR}/cube.c)
target_compile_options(tflite_cube PRIVATE -Wno-unused-parameter)
tandem_add_plugin(tflite_detector plugins/detector.cpp)

tandem_add_test(tflite LIBRARIES tandem_io tflite_file_maker DEPENDS tflite_cube tflite_detector)
