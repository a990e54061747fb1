find_package(Boost 1.74 REQUIRED)
find_package(TBB REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
# Used as headers alone, which spares a cross build their libraries.
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(stages base config graph passes passes/quantise backends partition sharing execute placement
  runtime tools)
list(TRANSFORM stages APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB sources CONFIGURE_DEPENDS ${patterns})

add_library(tandem_objects OBJECT ${sources})
target_include_directories(tandem_objects
  PUBLIC include ${CMAKE_CURRENT_SOURCE_DIR}
  PRIVATE ${TOMLPLUSPLUS_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(tandem_objects
  PUBLIC Tandem::plugin_sdk fmt::fmt
  PRIVATE Boost::headers TBB::tbb spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(config/toml_file.cpp PROPERTIES
  COMPILE_DEFINITIONS TOML_IMPLEMENTATION)
if(TANDEM_SANITIZE MATCHES "thread")
  # See base/handover.hpp. Inlining keeps TBB from calling instrumented copies of std templates.
  set_source_files_properties(backends/thread_pool.cpp execute/task_graph.cpp PROPERTIES
    COMPILE_OPTIONS "-O2;-fno-sanitize=thread;-DTANDEM_THREAD_SANITIZER")
elseif(TANDEM_SANITIZE MATCHES "undefined")
  # TBB's flow graph casts a task that it has just destroyed, only to free the memory.
  set_source_files_properties(execute/task_graph.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
endif()

# A folder with dependencies of its own adds them, and its sources, to tandem_objects.
tandem_add_subdirectories()

# The library that applications link: only the public API is exported.
add_library(tandem SHARED)
add_library(Tandem::tandem ALIAS tandem)
# In this order, since the linker keeps the first copy of a template, and the cases' are unoptimised.
target_link_libraries(tandem PRIVATE tandem_objects tandem_check_objects tandem_check_cases)
target_include_directories(tandem PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(tandem PUBLIC cxx_std_20)
# Public structs are passed by value, and may grow with each minor version.
set_target_properties(tandem PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_options(tandem PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/library.map")
add_dependencies(tandem tandem_plugins)

# The same code with its insides in reach, for the tests and the isolated plugins' host.
add_library(tandem_internal STATIC)
target_link_libraries(tandem_internal PUBLIC tandem_objects)

# The same code for the apps, which link it statically and see only the public headers.
add_library(tandem_static INTERFACE)
target_include_directories(tandem_static INTERFACE include)
target_link_libraries(tandem_static INTERFACE $<LINK_ONLY:tandem_internal> fmt::fmt)
