tandem_add_test(faults)

if(CMAKE_CROSSCOMPILING_EMULATOR)
  foreach(processor IN ITEMS cortex-a76 max)
    add_test(NAME "faults: on ${processor}" COMMAND test_faults)
    set_tests_properties("faults: on ${processor}" PROPERTIES ENVIRONMENT QEMU_CPU=${processor})
  endforeach()
endif()
