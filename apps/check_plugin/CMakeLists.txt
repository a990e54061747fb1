file(GLOB sources CONFIGURE_DEPENDS *.cpp cases/*.cpp contract/*.cpp)
add_library(tandem_check_plugin STATIC ${sources})
target_link_libraries(tandem_check_plugin PUBLIC tandem_app_common PRIVATE Threads::Threads)

# The tables of cases take longer to optimise than to run.
file(GLOB tables cases/*_cases.cpp)
set_source_files_properties(${tables} PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(peak.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
