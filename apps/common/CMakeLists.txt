find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
find_path(NLOHMANN_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tandem_app_common STATIC ${sources})
target_include_directories(tandem_app_common SYSTEM PRIVATE
  ${CLI11_INCLUDE_DIR} ${NLOHMANN_JSON_INCLUDE_DIR})
target_link_libraries(tandem_app_common PUBLIC tandem_io)

# It takes far longer to optimise than to run.
set_source_files_properties(cli11.cpp PROPERTIES COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS TANDEM_VERSION="${PROJECT_VERSION}")
