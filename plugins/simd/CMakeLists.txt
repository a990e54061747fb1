# All of a CPU plugin but its vector type and entry point. It is built for the baseline processor.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tandem_simd STATIC ${sources})
target_include_directories(tandem_simd PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(tandem_simd PUBLIC Tandem::plugin_common)
target_compile_definitions(tandem_simd INTERFACE TANDEM_VERSION="${PROJECT_VERSION}")
# These are left to the vectoriser, which may turn comparisons of floats into masks only without traps.
set_source_files_properties(steps/plain_loops.cpp steps/numbers.cpp steps/roi_align.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3;-fno-trapping-math>")
