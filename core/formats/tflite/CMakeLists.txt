# Used as headers alone, which spares a cross build the library.
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_program(FLATC flatc REQUIRED)

add_custom_command(OUTPUT schema_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs
  DEPENDS schema.fbs)
add_library(tandem_tflite_schema INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/schema_generated.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(tandem_objects PRIVATE ${sources})
add_dependencies(tandem_objects tandem_tflite_schema)
target_include_directories(tandem_objects PRIVATE ${FLATBUFFERS_INCLUDE_DIR})
set_source_files_properties(model.cpp wire_options.cpp TARGET_DIRECTORY tandem_objects PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}
  # Its parsing of numbers under a fixed locale needs the library, and is never reached.
  COMPILE_DEFINITIONS FLATBUFFERS_LOCALE_INDEPENDENT=0)
