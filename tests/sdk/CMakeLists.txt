# The examples, built here as well so that warnings and sanitizers reach them.
set(examples ${PROJECT_SOURCE_DIR}/examples)
tandem_add_plugin(toy ${examples}/toy_plugin/toy.cpp)
tandem_add_plugin(cube ${examples}/cube_plugin/cube.c)
tandem_add_plugin(frozen_cube ${examples}/cube_plugin/cube.c)
target_include_directories(frozen_cube BEFORE PRIVATE frozen)
foreach(plugin IN ITEMS cube frozen_cube)
  target_compile_options(${plugin} PRIVATE -Wpedantic -Wno-unused-parameter)
endforeach()
add_executable(embedding ${examples}/embedding/embedding.cpp)
target_link_libraries(embedding PRIVATE Tandem::tandem)

tandem_add_test(sdk DEPENDS toy cube frozen_cube tandem)
target_compile_definitions(test_sdk PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
