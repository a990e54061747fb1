# The program that an isolated plugin runs in. It lies with the plugins, and is built with them.
add_executable(tandem_plugin_host child/main.cpp child/server.cpp)
set_target_properties(tandem_plugin_host PROPERTIES
  OUTPUT_NAME tandem-plugin-host RUNTIME_OUTPUT_DIRECTORY ${TANDEM_PLUGIN_DIRECTORY})
target_link_libraries(tandem_plugin_host PRIVATE tandem_internal)
add_dependencies(tandem_plugins tandem_plugin_host)
install(TARGETS tandem_plugin_host RUNTIME DESTINATION lib/tandem COMPONENT runtime)
