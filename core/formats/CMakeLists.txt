file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(tandem_objects PRIVATE ${sources})
tandem_add_subdirectories()
