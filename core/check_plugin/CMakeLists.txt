# Apart from tandem_objects, so that only the shared library and the command wait for this folder.
file(GLOB sources CONFIGURE_DEPENDS *.cpp contract/*.cpp)
add_library(tandem_check_objects OBJECT ${sources} cases/case.cpp)
target_compile_options(tandem_check_objects PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tandem_check_objects PRIVATE tandem_objects)
set_source_files_properties(peak.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

# The tables of cases take longer to optimise than to run.
file(GLOB tables CONFIGURE_DEPENDS cases/*_cases.cpp)
add_library(tandem_check_cases OBJECT ${tables})
target_compile_options(tandem_check_cases PRIVATE -O0)
target_link_libraries(tandem_check_cases PRIVATE tandem_objects)

add_library(tandem_check_plugin STATIC)
target_link_libraries(tandem_check_plugin
  PRIVATE tandem_check_objects tandem_check_cases tandem_internal Threads::Threads)
