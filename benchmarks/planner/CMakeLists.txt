add_executable(planner_benchmark planner_benchmark.cpp)
target_link_libraries(planner_benchmark PRIVATE tandem_test_support)
add_dependencies(planner_benchmark tandem_plugins)

# Outside the folders that Tandem searches for plugins.
tandem_add_plugin(queued queued_plugin.cpp)
set_target_properties(queued PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-plugins)
target_link_libraries(queued PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(queued PRIVATE
  CPU_PLUGIN="$<TARGET_FILE:tandem_plugin_$<IF:$<TARGET_EXISTS:tandem_plugin_neon>,neon,x86>>")

add_executable(share_benchmark share_benchmark.cpp)
target_link_libraries(share_benchmark PRIVATE tandem_internal)
target_compile_definitions(share_benchmark PRIVATE QUEUED_PLUGIN="$<TARGET_FILE:queued>")
add_dependencies(share_benchmark tandem_plugins queued)

add_executable(fit_benchmark fit_benchmark.cpp)
target_link_libraries(fit_benchmark PRIVATE tandem_networks tandem_test_support)
add_dependencies(fit_benchmark tandem_plugins)
