target_sources(tandem_objects PRIVATE frame_layers.cpp frames.cpp)
