# A program as a phone would have it: with its plugins inside, and without isolation.
set(cpu_plugin x86)
if(TARGET tandem_plugin_neon)
  set(cpu_plugin neon)
endif()
tandem_add_plugin(linked_toy ${PROJECT_SOURCE_DIR}/examples/toy_plugin/toy.cpp)
tandem_add_test(linked)
target_sources(test_linked PRIVATE ${PROJECT_SOURCE_DIR}/core/isolation/left_out/isolate.cpp)
tandem_link_plugins(test_linked reference ${cpu_plugin} linked_toy)

add_test(NAME "linked: core and the CPU plugin need nothing that bionic lacks"
  COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/check_imports.py ${CMAKE_C_COMPILER} ${CMAKE_NM}
    $<TARGET_FILE:tandem_internal> $<TARGET_FILE:tandem_check_plugin>
    $<TARGET_FILE:tandem_plugin_reference> $<TARGET_FILE:tandem_plugin_${cpu_plugin}>)
