target_sources(tandem_objects PRIVATE exemptions.cpp)
