# The examples, built here as well so that warnings and sanitizers reach them.
set(examples ${PROJECT_SOURCE_DIR}/examples)
tandem_add_plugin(toy ${examples}/toy_plugin/toy.cpp)
tandem_add_plugin(cube ${examples}/cube_plugin/cube.c)
target_compile_options(cube PRIVATE -Wpedantic -Wno-unused-parameter)
tandem_add_plugin(dense ${examples}/dense_plugin/dense.cpp)
target_link_libraries(dense PRIVATE Tandem::plugin_common)
add_executable(embedding ${examples}/embedding/embedding.cpp)
target_link_libraries(embedding PRIVATE Tandem::tandem)
add_executable(run_model ${examples}/c_api/run_model.c)
target_compile_options(run_model PRIVATE -std=c99 -Wpedantic)
target_link_libraries(run_model PRIVATE Tandem::c)

tandem_add_plugin(thin plugins/thin.cpp)
tandem_add_test(sdk LIBRARIES tandem_c_objects
  DEPENDS toy cube dense thin tandem tandem_c core_test_plugins)
target_compile_definitions(test_sdk PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
