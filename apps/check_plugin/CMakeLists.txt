# The tables of cases take longer to optimise than to run.
file(GLOB tables CONFIGURE_DEPENDS cases/*_cases.cpp)
add_library(tandem_check_cases OBJECT ${tables})
target_compile_options(tandem_check_cases PRIVATE -O0)
target_link_libraries(tandem_check_cases PRIVATE tandem_app_common)

file(GLOB sources CONFIGURE_DEPENDS *.cpp contract/*.cpp)
add_library(tandem_check_plugin STATIC ${sources} cases/case.cpp)
target_link_libraries(tandem_check_plugin
  PUBLIC tandem_app_common PRIVATE tandem_check_cases Threads::Threads)
set_source_files_properties(peak.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
