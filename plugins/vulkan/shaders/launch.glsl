// What every shader starts with: its constants, its arguments, and the search for its job.
// Two things change the code, and so are macros:
//   CHAINED   jobs of the launch read each other's results; see chain.glsl
//   MATRICES  0, or the extension for cooperative matrices: MATRICES_KHR or MATRICES_NV

#pragma use_vulkan_memory_model
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require

#define MATRICES_KHR 1
#define MATRICES_NV 2
#if MATRICES
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_shader_subgroup_basic : require
#endif
#if MATRICES == MATRICES_KHR
#extension GL_KHR_cooperative_matrix : require
#elif MATRICES == MATRICES_NV
#extension GL_NV_cooperative_matrix : require
#endif

// SignedZeroInfNanPreserve for 32 bits: without it a driver may assume that there is no NaN.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#include "job.glsl"

// In the order of recipe_of in shader.cpp.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int THREADS = 1;
layout(constant_id = 2) const int LANES = 1;  // Invocations that share one reduction.
layout(constant_id = 3) const int SHARED_CHUNKS = 1;
layout(constant_id = 4) const bool HALF = false;    // The arena and the weights hold halves.
layout(constant_id = 5) const bool GENERAL = true;  // Unaligned operands, and any activation.
layout(constant_id = 6) const bool STRIPS = false;
layout(constant_id = 7) const bool DEPTHWISE = false;
layout(constant_id = 8) const bool WINOGRAD_INPUT = false;
layout(constant_id = 9) const bool WITH_SPLIT = false;
layout(constant_id = 10) const bool WITH_POOLING = false;
layout(constant_id = 11) const bool WITH_DEPTHWISE = false;
layout(constant_id = 12) const bool ROUNDS_HALVES = false;  // The driver's conversion does.
layout(constant_id = 13) const int TILE_ROWS = 16;
layout(constant_id = 14) const int TILE_COLUMNS = 16;
layout(constant_id = 15) const int TILE_DEPTH = 16;
layout(constant_id = 16) const int ITEM_ROWS = 2;
layout(constant_id = 17) const int ITEM_COLUMNS = 4;
layout(constant_id = 18) const int SLICES = 1;
layout(constant_id = 19) const int STAGES = 1;
layout(constant_id = 20) const int MATRIX_SIDE = 16;

#define Address uvec2
#define REFERENCE(alignment) layout(buffer_reference, std430, buffer_reference_align = alignment)

REFERENCE(4) restrict readonly buffer Jobs { Job at[]; };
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

shared uvec4 shared_chunks[SHARED_CHUNKS];

// Compilers keep only the fields in use, and load each once.
Job job;
int job_index;
int group;  // Counted from the job's first.
int thread;

void find_job() {
  group = launch.skipped_groups + int(gl_WorkGroupID.x);
#if CHAINED
  job_index = launch.owners.at[group];
#else
  job_index = 0;
  [[unroll]] for (int i = 1; i < kMaxJobsPerLevel; ++i) {
    job_index += int(group >= launch.first_groups[i]);
  }
#endif
  job = launch.jobs.at[job_index];
  group -= job.first_group;
#if MATRICES
  thread = int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID);
#else
  thread = int(gl_LocalInvocationID.x);
#endif
}

// Returns n modulo the divisor, and leaves the quotient in n.
int peel(inout int n, Divisor divisor) {
  uint high, low;
  umulExtended(uint(n), divisor.multiplier, high, low);
  const int quotient = int((high + uint(n)) >> divisor.shift);
  const int remainder = n - quotient * divisor.value;
  n = quotient;
  return remainder;
}

// Of numbers that are never negative, which a compiler cannot know.
int over(int n, int divisor) { return int(uint(n) / uint(divisor)); }
int modulo(int n, int divisor) { return int(uint(n) % uint(divisor)); }

bool has(int role) { return job.operands[role].space != kAbsent; }
bool is_aligned(int role) { return !GENERAL || (job.aligned >> role & 1) != 0; }

vec4 shared_quad(int at) { return uintBitsToFloat(shared_chunks[at]); }
void share_quad(int at, vec4 quad) { shared_chunks[at] = floatBitsToUint(quad); }
