# Compiles the .cpp files that a target has in one folder as one unit. Most of a small file's compile
# time goes to the standard library's templates, which a unit pays for once. So names in unnamed
# namespaces must differ within a folder. CMake leaves out files that have options of their own.

set(TANDEM_COMPILE_APART "" CACHE STRING
  "A regular expression for the files to compile one by one, such as those being edited")

function(tandem_unite_sources directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    list(LENGTH sources count)
    if(count LESS 2)
      continue()
    endif()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory})
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
      if(NOT TANDEM_COMPILE_APART OR NOT name MATCHES "${TANDEM_COMPILE_APART}")
        cmake_path(GET name PARENT_PATH folder)
        string(MAKE_C_IDENTIFIER ${folder} group)
        set_source_files_properties(${source} TARGET_DIRECTORY ${target}
          PROPERTIES UNITY_GROUP ${group})
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    tandem_unite_sources(${child})
  endforeach()
endfunction()
