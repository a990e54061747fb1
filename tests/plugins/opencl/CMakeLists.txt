if(NOT TANDEM_BUILD_OPENCL)
  return()
endif()
tandem_add_test(opencl LIBRARIES tandem_gpu)

# Oclgrind reports bad accesses, races and misuse of the API, but leaves the exit status alone.
find_program(OCLGRIND oclgrind)
if(NOT OCLGRIND OR TANDEM_SANITIZE)
  return()
endif()
function(add_oclgrind_test name tag)
  add_test(NAME "opencl: under Oclgrind ${name}"
    COMMAND ${OCLGRIND} --check-api ${ARGN} $<TARGET_FILE:test_opencl> ${tag})
  set_tests_properties("opencl: under Oclgrind ${name}" PROPERTIES LABELS large TIMEOUT 900
    FAIL_REGULAR_EXPRESSION "Kernel: |Oclgrind - |OCLGRIND|SKIPPED")
endfunction()
add_oclgrind_test("as a large GPU" [slices] --data-races --max-wgsize 256 --local-mem-size 49152)
add_oclgrind_test("as a small GPU" [simulate] --data-races --max-wgsize 64 --local-mem-size 8192)
add_oclgrind_test("with work-groups of one" [simulate] --max-wgsize 1 --local-mem-size 1024)
add_oclgrind_test("with chains and splits" [coherent] --compute-units 16 --num-threads 1)
