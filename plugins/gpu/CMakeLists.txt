# Host logic that needs no GPU API. It is built only when a plugin links it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tandem_gpu STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(tandem_gpu PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(tandem_gpu PUBLIC Tandem::plugin_common)
set_target_properties(tandem_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
