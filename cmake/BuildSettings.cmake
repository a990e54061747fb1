# Compiler settings and helpers for Tandem's own targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree is laid out like an installed one, so programs find their plugins the same way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(TANDEM_PLUGIN_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tandem)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# -O2 comes after the build type's -O3: only kernels gain from that, and they ask for it.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-psabi
  $<$<CONFIG:Release>:-O2>)
# Units (Unity.cmake) include their files by full path. ccache needs that kept out of the objects,
# and GCC takes the files for headers.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# Cached weights belong to one build, which this hash names.
add_link_options(LINKER:--build-id)
if(TANDEM_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(TANDEM_SANITIZE)
  add_compile_options(-fsanitize=${TANDEM_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${TANDEM_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(${CMAKE_CURRENT_LIST_DIR}/TandemPlugin.cmake)

# Adds each folder here that has a CMakeLists.txt.
macro(tandem_add_subdirectories)
  file(GLOB _lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
  foreach(_list IN LISTS _lists)
    cmake_path(GET _list PARENT_PATH _folder)
    add_subdirectory(${_folder})
  endforeach()
endmacro()

# Builds lib/tandem/NAME.so as the target tandem_plugin_NAME.
function(tandem_add_builtin_plugin name)
  set(target tandem_plugin_${name})
  tandem_add_plugin(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${TANDEM_PLUGIN_DIRECTORY})
  add_dependencies(tandem_plugins ${target})
  install(TARGETS ${target} LIBRARY DESTINATION lib/tandem COMPONENT runtime)
endfunction()
