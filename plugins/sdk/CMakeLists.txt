add_library(tandem_plugin_sdk INTERFACE)
add_library(Tandem::plugin_sdk ALIAS tandem_plugin_sdk)
target_include_directories(tandem_plugin_sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(tandem_plugin_sdk INTERFACE cxx_std_20)
