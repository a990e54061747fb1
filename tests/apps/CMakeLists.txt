if(NOT TANDEM_BUILD_APPS)
  return()
endif()

tandem_add_plugin(wrong_answers wrong_plugin/wrong.cpp)
tandem_add_plugin(specimen specimen_plugin/specimen.cpp)

tandem_add_test(apps DEPENDS tandem_command tandem_graph_programs wrong_answers specimen thin)
target_include_directories(test_apps SYSTEM PRIVATE ${NLOHMANN_JSON_INCLUDE_DIR})
