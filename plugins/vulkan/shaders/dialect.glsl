// What the kernels of plugins/gpu need of GLSL; common.kernel explains the names. Four things change
// the code, and so are macros:
//   BASIC     1 for Vulkan 1.0: no buffer addresses, memory model, float controls or dot products
//   CHAINS    1 for a chained kernel
//   EIGHT_BIT 1 for a kernel with BYTES
//   MATRICES  0, or the extension for cooperative matrices: MATRICES_KHR or MATRICES_NV

#extension GL_EXT_control_flow_attributes : require
#if !BASIC
#pragma use_vulkan_memory_model
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#endif

#ifndef LAZY_JOB
#define LAZY_JOB 0
#endif
#ifndef HALF_PRODUCTS
#define HALF_PRODUCTS 0
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

#define MATRICES_KHR 1
#define MATRICES_NV 2
#if MATRICES && EIGHT_BIT
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_NV_integer_cooperative_matrix : require
#endif
#if MATRICES
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_shader_subgroup_basic : require
#endif
#if MATRICES == MATRICES_KHR
#extension GL_KHR_cooperative_matrix : require
#elif MATRICES == MATRICES_NV
#extension GL_NV_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#if !BASIC
// SignedZeroInfNanPreserve for 32 bits: without it a driver may assume that there is no NaN.
spirv_execution_mode(capabilities = [4466], 4461, 32);
#endif

#define BYTES (EIGHT_BIT != 0)
#define CHAINED (CHAINS != 0)
#define MATRIX_UNITS (MATRICES != 0)
#define SHUFFLES (MATRICES == MATRICES_NV)

#define INLINE
#define OUT_OF_LINE
#define STRUCT(Name) struct Name
#define CONSTANT(name, value) const int name = value
#define INOUT inout
#define PRECISE precise

#define float4 vec4
#define int2 ivec2
#define int3 ivec3
#define int4 ivec4
#define uint2 uvec2
#define uint4 uvec4
#define make_float4 vec4
#define make_int2 ivec2
#define make_int3 ivec3
#define make_int4 ivec4
#define make_uint2 uvec2
#define make_uint4 uvec4
#define to_float float
#define to_int int
#define to_uint uint
#define convert_int4 ivec4
#define convert_uint4 uvec4
#define convert_float4 vec4
#define convert_int_rte(x) int(roundEven(x))
#define as_uint4 floatBitsToUint
#define as_int4 floatBitsToInt
#define as_float4 uintBitsToFloat
#define both(a, b) all(bvec2(a, b))
#define below lessThan
#define part_of(v, i) v[i]
#define select mix
#define fabs abs
#define fmax max
#define rint roundEven
#define rsqrt inversesqrt
#define quick_reciprocal(x) (1 / (x))
#define quick_exp2 exp2

#if BYTES
#define Word uint
#define Quad uvec4
#define as_quad floatBitsToUint
#define quad_bits uintBitsToFloat
#else
#define Word float
#define Quad vec4
#define as_quad
#define quad_bits
#endif
#define make_quad Quad

// Where the best code differs between the APIs' compilers.
#define SHORT_CODE true            // They inline every call, so long code must not be repeated.
#define COMPACT (LAZY_JOB != 0)
// Only a bare load can have a condition without a branch.
#define PREDICATED_LOADS (!GENERAL && !COMPACT)
#define BARRIERS_IN_BRANCHES true  // Where the whole work-group takes the same one.
#define PACKED_TAPS (HALF && !GENERAL)
#define OPAQUE_SUMS (MATRICES == MATRICES_KHR)
#define WARPGROUPS false
#define WITH_ATTENTION 0  // In a chain it is slower than in a launch of its own.

#define UNROLL [[unroll]]
#define DONT_UNROLL [[dont_unroll]]
#define UNROLL_CALLS DONT_UNROLL
#define UNROLL_TAPS
#define UNROLL_SPLITS

#include "job.glsl"

// In the order of recipe_of in shader.cpp.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int THREADS = 1;
layout(constant_id = 2) const int LANES = 1;
layout(constant_id = 3) const int SHARED_CHUNKS = 1;
layout(constant_id = 4) const bool HALF = false;
layout(constant_id = 5) const bool GENERAL = true;
layout(constant_id = 6) const bool STRIPS = false;
layout(constant_id = 7) const bool DEPTHWISE = false;
layout(constant_id = 8) const bool WINOGRAD_INPUT = false;
layout(constant_id = 9) const bool WITH_SPLIT = false;
layout(constant_id = 10) const bool WITH_POOLING = false;
layout(constant_id = 11) const bool WITH_DEPTHWISE = false;
layout(constant_id = 12) const bool ROUNDS_HALVES = false;  // The driver's conversion does.
layout(constant_id = 13) const bool SKIPS_ACQUIRE = false;  // See counters.glsl.
layout(constant_id = 14) const bool GATED = false;
layout(constant_id = 15) const int STRIP_SIDE = 3;
layout(constant_id = 16) const int TILE_ROWS = 16;
layout(constant_id = 17) const int TILE_COLUMNS = 16;
layout(constant_id = 18) const int TILE_DEPTH = 16;
layout(constant_id = 19) const int ITEM_ROWS = 2;
layout(constant_id = 20) const int ITEM_COLUMNS = 4;
layout(constant_id = 21) const int SLICES = 1;
layout(constant_id = 22) const int STAGES = 1;
layout(constant_id = 23) const int MATRIX_SIDE = 16;
layout(constant_id = 24) const bool WITH_ROWS = false;
layout(constant_id = 25) const int HEAD = 32;
layout(constant_id = 26) const int QUERIES = 2;
layout(constant_id = 27) const bool WITH_EXCITATION = false;
layout(constant_id = 28) const int OMITTED = 0;
layout(constant_id = 29) const bool QUANTISES = false;

#define LocalPointer int

#if BASIC
#include "descriptors.glsl"
#else
#define Address uvec2
#define Target uvec2
#define REFERENCE(alignment) layout(buffer_reference, std430, buffer_reference_align = alignment)

REFERENCE(4) restrict readonly buffer Jobs { TableEntry at[]; };
REFERENCE(4) restrict readonly buffer Owners { int at[]; };
// glslang 12 silently drops `nonprivate` and `coherent` from a block, so they go on its member.
REFERENCE(4) buffer Counters { nonprivate uint at[]; };

// As struct Arguments in shader.hpp.
layout(push_constant) uniform Arguments {
  Address arena, constants, input_edge, output_edge;
  Jobs jobs;
  Owners owners;  // In a chain, the job of each work-group.
  Counters counters;
  int skipped_groups;  // A device limits the size of a dispatch.
  int first_groups[kMaxJobsPerLevel];
} launch;

#define pushed launch
#define JOB_TABLE launch.jobs
#define COUNTERS launch.counters
#endif

shared uvec4 shared_chunks[SHARED_CHUNKS];

// GLSL keeps a work-item's state in globals, so the context is only a token.
#define Context const int
#define writable_arena arena
#define JOB_IN_TABLE JOB_TABLE.at[job_index].fields
#define AXES JOB_TABLE.at[job_index].axes
#define LOCAL_MEMORY 0

#if LAZY_JOB
#define job JOB_IN_TABLE
#else
// Compilers keep only the fields in use, and load each once.
Job job;
#endif
int job_index, group, thread;
const int SUMS = ITEM_ROWS * ITEM_COLUMNS / 4;
Quad sums[SUMS];

// parking.glsl serves this purpose.
void reload_job(Context cx) {}

// No compiler knows that the shift gives 0, so what it has read of the job need not be kept.
void forget_job(Context cx, int count) {
  job_index += count >> 31;
#if !LAZY_JOB
  job = JOB_IN_TABLE;
#endif
}

#define TEXELS
#define TEXELS_PARAMETER

int divmod(inout int n, Divisor divisor) {
  uint high, low;
  umulExtended(uint(n), divisor.multiplier, high, low);
  const int quotient = int((high + uint(n)) >> divisor.shift);
  const int remainder = n - quotient * divisor.value;
  n = quotient;
  return remainder;
}

#include "arithmetic.glsl"
#include "integers.glsl"
#include "functions.glsl"
#include "sine.glsl"
#include "memory.glsl"
#include "counters.glsl"
#include "warps.glsl"
