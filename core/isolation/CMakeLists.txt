if(NOT TANDEM_BUILD_ISOLATION)
  target_sources(tandem_objects PRIVATE left_out/isolate.cpp)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(tandem_objects PRIVATE ${sources})

# The program that an isolated plugin runs in. It lies with the plugins, and is built with them.
add_executable(tandem_plugin_host child/main.cpp child/server.cpp)
set_target_properties(tandem_plugin_host PROPERTIES
  OUTPUT_NAME tandem-plugin-host RUNTIME_OUTPUT_DIRECTORY ${TANDEM_PLUGIN_DIRECTORY})
target_link_libraries(tandem_plugin_host PRIVATE tandem_internal)
add_dependencies(tandem_plugins tandem_plugin_host)
install(TARGETS tandem_plugin_host RUNTIME DESTINATION lib/tandem COMPONENT runtime)
