add_test(NAME "layout: includes point one way" COMMAND python3 -B -m unittest test_includes
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties("layout: includes point one way" PROPERTIES LABELS large)
