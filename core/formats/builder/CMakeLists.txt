target_sources(tandem_objects PRIVATE accessor.cpp builder.cpp lowering.cpp stream.cpp)
