# Pictures and labels stay out of the runtime library, so that an embedder does not pay for them.
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)

add_custom_command(OUTPUT metadata_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums ${CMAKE_CURRENT_SOURCE_DIR}/metadata.fbs
  DEPENDS metadata.fbs)

add_library(tandem_io STATIC
  classes.cpp metadata.cpp metadata_generated.h netpbm.cpp
  picture.cpp picture_stream.cpp preprocess.cpp sample_list.cpp
  stb_image.c text_file.cpp validation.cpp)
target_include_directories(tandem_io PUBLIC ..)
target_include_directories(tandem_io SYSTEM PRIVATE ${STB_INCLUDE_DIR} ${FLATBUFFERS_INCLUDE_DIR})
target_link_libraries(tandem_io PUBLIC tandem_static PRIVATE ${EXIF_LIBRARY} ${MINIZIP_LIBRARY})
# Decoding and resizing are the only loops of the apps whose speed matters.
target_compile_options(tandem_io PRIVATE "$<$<CONFIG:Release>:SHELL:-O2>")
set_source_files_properties(stb_image.c PROPERTIES COMPILE_OPTIONS -w)
set_source_files_properties(metadata.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}
  COMPILE_DEFINITIONS FLATBUFFERS_LOCALE_INDEPENDENT=0)
