add_library(fit_test_metered MODULE plugin/metered.cpp)
target_link_libraries(fit_test_metered PRIVATE Tandem::plugin_sdk Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(fit_test_metered PROPERTIES PREFIX "" OUTPUT_NAME metered
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/metered)

tandem_add_test(fit LIBRARIES tandem_simd ${CMAKE_DL_LIBS} DEPENDS fit_test_metered)
