# One program tests both GPU plugins. A case for only one is tagged with its name.
if(TARGET tandem_plugin_opencl OR TARGET tandem_plugin_vulkan)
  add_library(miscompiler MODULE planted/miscompiler.cpp)
  target_link_libraries(miscompiler PRIVATE ${CMAKE_DL_LIBS})
  add_library(unbound_driver MODULE planted/unbound_driver.c)
  add_library(pixel_loader MODULE planted/pixel_loader.c)
  target_link_libraries(pixel_loader PRIVATE ${CMAKE_DL_LIBS})
  tandem_add_test(gpu NO_CASES LIBRARIES tandem_gpu ${CMAKE_DL_LIBS}
    DEPENDS miscompiler unbound_driver pixel_loader core_test_missing_dependency tandem_plugin_host)
endif()

foreach(plugin IN ITEMS opencl vulkan)
  if(TARGET tandem_plugin_${plugin})
    set(name "${plugin}: with a planted miscompilation")
    add_test(NAME ${name} COMMAND test_gpu [planted])
    set_tests_properties(${name} PROPERTIES LABELS large TIMEOUT 900
      ENVIRONMENT "TANDEM_TEST_PLUGIN=${plugin};LP_NUM_THREADS=1;LD_PRELOAD=$<TARGET_FILE:miscompiler>")

    set(name "${plugin}: with an Adreno's kernel for rows")
    add_test(NAME ${name} COMMAND test_gpu
      "random graphs that mix*,a long row*,*through a reduction*,a reduction takes*")
    set_tests_properties(${name} PROPERTIES LABELS full TIMEOUT 900
      ENVIRONMENT "TANDEM_TEST_PLUGIN=${plugin};TANDEM_TEST_BOARD=adreno")
  endif()
endforeach()

if(TARGET tandem_plugin_vulkan)
  set(validated FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)")
  tandem_add_cases(vulkan test_gpu "~[opencl]" ENVIRONMENT TANDEM_TEST_PLUGIN=vulkan ${validated})
  # With one thread, lavapipe starts work-groups in order.
  add_test(NAME "vulkan: with chains and splits" COMMAND test_gpu [coherent])
  set_tests_properties("vulkan: with chains and splits" PROPERTIES LABELS large TIMEOUT 900
    ENVIRONMENT "TANDEM_TEST_PLUGIN=vulkan;LP_NUM_THREADS=1"
    FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)|SKIPPED")
  add_test(NAME "vulkan: with a Mali's basic shaders" COMMAND test_gpu
    "[simulate],*NaN*,random 8-bit graphs*,attention is one launch*,a transformer takes new*")
  set_tests_properties("vulkan: with a Mali's basic shaders" PROPERTIES LABELS full TIMEOUT 1800
    ENVIRONMENT "TANDEM_TEST_PLUGIN=vulkan;TANDEM_TEST_BOARD=mali" ${validated})
endif()

if(NOT TARGET tandem_plugin_opencl)
  return()
endif()
tandem_add_cases(opencl test_gpu "~[vulkan]")

# Oclgrind reports bad accesses, races and misuse of the API, but leaves the exit status alone.
find_program(OCLGRIND oclgrind)
if(NOT OCLGRIND)
  message(STATUS "Left out: the tests under Oclgrind, which is not installed")
endif()
if(NOT OCLGRIND OR TANDEM_SANITIZE)
  return()
endif()
function(add_oclgrind_test name tag)
  add_test(NAME "opencl: under Oclgrind ${name}"
    COMMAND ${OCLGRIND} --check-api ${ARGN} $<TARGET_FILE:test_gpu> ${tag})
  set_tests_properties("opencl: under Oclgrind ${name}" PROPERTIES LABELS large TIMEOUT 900
    FAIL_REGULAR_EXPRESSION "Kernel: |Oclgrind - |OCLGRIND|SKIPPED")
endfunction()
add_oclgrind_test("as a large GPU" [slices] --data-races --max-wgsize 256 --local-mem-size 49152)
add_oclgrind_test("as a small GPU" [simulate] --data-races --max-wgsize 64 --local-mem-size 8192)
add_oclgrind_test("with work-groups of one" [simulate] --max-wgsize 1 --local-mem-size 1024)
add_oclgrind_test("with chains and splits" [coherent]~[vulkan] --compute-units 16 --num-threads 1)
set_tests_properties("opencl: under Oclgrind with chains and splits" PROPERTIES LABELS full)
