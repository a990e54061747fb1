# Compiles the shaders to SPIR-V, and writes shaders.inc, the list that shader.cpp includes.

include(${CMAKE_CURRENT_LIST_DIR}/job_to_glsl.cmake)
get_target_property(job_header tandem_gpu JOB_HEADER)
write_job_as_glsl(${job_header} job.glsl)

get_target_property(shared tandem_gpu KERNEL_FOLDERS)
set(shaders ${CMAKE_CURRENT_SOURCE_DIR}/shaders)
list(TRANSFORM shared PREPEND -I OUTPUT_VARIABLE includes)
set(compile ${Vulkan_GLSLANG_VALIDATOR_EXECUTABLE} --quiet
  -I${CMAKE_CURRENT_BINARY_DIR} -I${shaders} ${includes})
list(TRANSFORM shared APPEND /*.kernel)
file(GLOB included CONFIGURE_DEPENDS ${shaders}/* ${shared})
set(arrays "")
set(entries "")

# The arguments after `name` go to the compiler.
macro(compile_shader name)
  add_custom_command(OUTPUT ${name}.words COMMAND ${compile} -x -o ${name}.words ${ARGN}
    DEPENDS ${included} ${CMAKE_CURRENT_BINARY_DIR}/job.glsl)
  target_sources(${target} PRIVATE ${name}.words)
  string(APPEND arrays "constexpr std::uint32_t k_${name}[] = {\n#include \"${name}.words\"\n};\n")
  string(APPEND entries "{\"${name}\", k_${name}},\n")
endmacro()

set(full --target-env vulkan1.2 -DBASIC=0)
set(basic --target-env vulkan1.0 -DBASIC=1)

macro(add_shader name file chained matrices)
  string(REGEX MATCH "_8bit" bytes ${name})
  set(switches -DCHAINS=${chained} -DMATRICES=${matrices} -DEIGHT_BIT=$<BOOL:${bytes}>)
  compile_shader(${name} ${full} ${switches} ${name}.comp)
  if("${chained}${matrices}" STREQUAL "00")
    if(NOT ${name} MATCHES staged)
      list(APPEND switches -DLAZY_JOB=1)
      compile_shader(${name}_compact ${full} ${switches} ${name}.comp)
    endif()
    compile_shader(${name}_basic ${basic} ${switches} ${name}.comp)
  endif()
  file(CONFIGURE OUTPUT ${name}.comp CONTENT "#version 460
#extension GL_GOOGLE_include_directive : require
#include \"dialect.glsl\"
#include \"common.kernel\"
#include \"${file}\"
#include \"entry.glsl\"
")
endmacro()

foreach(name IN ITEMS attention_cached attention_direct attention_staged
    block_weights byte_map bytes direct excite lrn map pick resample rows slide softmax winograd)
  add_shader(${name} ${name}.kernel 0 0)
endforeach()
add_shader(direct_8bit direct.kernel 0 0)
compile_shader(direct_16bit_compact ${full} -DCHAINS=0 -DMATRICES=0 -DEIGHT_BIT=0 -DLAZY_JOB=1
  -DHALF_PRODUCTS=1 direct.comp)
compile_shader(direct_8bit_mixed ${full} -DCHAINS=0 -DMATRICES=0 -DEIGHT_BIT=1 -DLAZY_JOB=1
  -DMIXED_DOTS=1 direct_8bit.comp)
add_shader(slide_8bit slide.kernel 0 0)
foreach(name IN ITEMS staged staged_8bit)
  add_shader(${name} staged.glsl 0 0)
  add_shader(${name}_chained staged.glsl 1 0)
endforeach()
add_shader(token_chained token.kernel 1 0)
add_shader(litmus litmus.glsl 1 0)
compile_shader(move ${full} ${shaders}/move.comp)

# Debian 12's compiler knows only NVIDIA's extension for cooperative matrices.
foreach(extension IN ITEMS KHR NV)
  file(CONFIGURE OUTPUT probe.comp CONTENT
    "#version 460\n#extension GL_${extension}_cooperative_matrix : require\nvoid main() {}\n")
  execute_process(COMMAND ${compile} ${full} probe.comp -o probe.spv
    RESULT_VARIABLE failed OUTPUT_QUIET WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  if(NOT failed)
    add_shader(matrix_${extension} staged.glsl 0 MATRICES_${extension})
    add_shader(matrix_${extension}_chained staged.glsl 1 MATRICES_${extension})
    if(extension STREQUAL NV)
      add_shader(attention_matrix attention_matrix.kernel 0 MATRICES_NV)
      add_shader(attention_shared attention_shared.glsl 0 MATRICES_NV)
    endif()
  endif()
endforeach()
add_shader(matrix_NV_8bit staged.glsl 0 MATRICES_NV)
add_shader(matrix_NV_8bit_chained staged.glsl 1 MATRICES_NV)

file(CONFIGURE OUTPUT shaders.inc
  CONTENT "@arrays@constexpr Shader kShaders[] = {\n@entries@};\n" @ONLY)
