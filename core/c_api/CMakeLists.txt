# A library of its own, because its soname stays while libtandem's changes with each minor version.
add_library(tandem_c SHARED c_api.cpp options.cpp)
add_library(Tandem::c ALIAS tandem_c)
target_include_directories(tandem_c
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
         $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/plugins/sdk/include>
  PRIVATE ..)
target_link_libraries(tandem_c PRIVATE tandem fmt::fmt)
target_compile_definitions(tandem_c PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
target_link_options(tandem_c PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(tandem_c PROPERTIES EXPORT_NAME c SOVERSION 1 INSTALL_RPATH $ORIGIN)
