add_library(tandem_plugin_common STATIC arena.cpp functions.cpp layer.cpp layer_graph.cpp)
add_library(Tandem::plugin_common ALIAS tandem_plugin_common)
target_include_directories(tandem_plugin_common PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tandem_plugin_common PUBLIC tandem_plugin_sdk)
