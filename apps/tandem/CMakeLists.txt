# The embedded example lies where an installed program would look for it.
set(example ${PROJECT_SOURCE_DIR}/examples/lenet5)
file(GLOB_RECURSE example_files CONFIGURE_DEPENDS RELATIVE ${example}
  ${example}/*.npy ${example}/*.png ${example}/*.txt ${example}/*.md)
foreach(file IN LISTS example_files)
  configure_file(${example}/${file} ${PROJECT_BINARY_DIR}/share/tandem/lenet5/${file} COPYONLY)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.cpp doctor/*.cpp)
add_executable(tandem_command ${sources})
set_target_properties(tandem_command PROPERTIES OUTPUT_NAME tandem)
target_link_libraries(tandem_command PRIVATE tandem_app_common tandem_networks tandem_check_plugin)
target_compile_definitions(tandem_command PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
add_dependencies(tandem_command tandem_plugins)

install(TARGETS tandem_command RUNTIME DESTINATION bin COMPONENT runtime)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/tandem/lenet5 DESTINATION share/tandem
  COMPONENT runtime)
