add_custom_target(core_test_plugins)

function(add_core_test_plugin name folder)
  add_library(core_test_${name} MODULE ${ARGN})
  target_link_libraries(core_test_${name} PRIVATE Tandem::plugin_sdk)
  set_target_properties(core_test_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
  add_dependencies(core_test_plugins core_test_${name})
endfunction()

add_core_test_plugin(sim simulated simulated.cpp)
target_link_libraries(core_test_sim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_core_test_plugin(faulty faulty faulty.cpp)
target_link_libraries(core_test_faulty PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(core_test_faulty PRIVATE SIMULATED="$<TARGET_FILE:core_test_sim>")

foreach(fault IN ITEMS newer_major short_table no_entry missing_entries missing_symbol
                       missing_dependency)
  add_core_test_plugin(${fault} unloadable unloadable.c)
  string(TOUPPER ${fault} macro)
  target_compile_definitions(core_test_${fault} PRIVATE ${macro})
endforeach()

# There when the plugin is linked, and out of the loader's reach afterwards.
add_library(tandem_absent SHARED unloadable.c)
target_link_libraries(tandem_absent PRIVATE Tandem::plugin_sdk)
target_link_libraries(core_test_missing_dependency PRIVATE -Wl,--no-as-needed tandem_absent)
set_target_properties(core_test_missing_dependency PROPERTIES SKIP_BUILD_RPATH ON)
