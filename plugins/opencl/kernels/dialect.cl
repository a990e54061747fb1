// What the kernels of plugins/gpu need of OpenCL C; common.kernel explains the names.
//   PTX      NVIDIA's inline assembly is available
//   SM_90A   besides, the kernel is for that target
//   FENCES   besides, it has a fence that only acquires
//   ARM_DOT  the device has Arm's dot product; some compilers define its macro for any device
//   NO_INT64 the device has no 64-bit integers
//   IN_PARTS a launch may be cut into parts, each with its own global offset
//   FEW_GROUPS  a launch has fewer work-groups than its jobs; never with IN_PARTS or CHAINED
//   KHR_DOT  it has that of cl_khr_integer_dot_product
//   WEIGHT_IMAGE  the kernel reads its weights through the texture cache
#include "sm_90a.cl"

// So that a device which has them can show that no kernel needs them.
#if NO_INT64
#define long no_64_bit_integers
#define ulong no_64_bit_integers
#endif

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))
#define STRUCT(Name) typedef struct Name Name; struct Name
#define CONSTANT(name, value) enum { name = value }
#define INOUT
#define PRECISE

#define make_float4 (float4)
#define make_quad (Quad)
#define make_int2 (int2)
#define make_int3 (int3)
#define make_int4 (int4)
#define make_uint2 (uint2)
#define make_uint4 (uint4)
#define to_float (float)
#define to_int (int)
#define to_uint (uint)
#define both(a, b) ((a) & (b))
#define below(a, b) ((a) < (b))
#define part_of(v, i) ((i) == 0 ? (v).x : (i) == 1 ? (v).y : (i) == 2 ? (v).z : (v).w)

// Where the best code differs between the APIs' compilers.
#define SHORT_CODE COMPACT      // Long code must not be repeated.
#define PREDICATED_LOADS (!COMPACT)  // A load with a condition needs no branch.
#define BARRIERS_IN_BRANCHES 0  // Some compilers mishandle them.
#define OPAQUE_SUMS 0
#define PACKED_TAPS (HALF && PTX && !GENERAL)

#define UNROLL _Pragma("unroll")
#define DONT_UNROLL _Pragma("unroll 1")
#if COMPACT
#define UNROLL_CALLS DONT_UNROLL
#else
#define UNROLL_CALLS UNROLL
#endif
#if PTX
#define UNROLL_TAPS _Pragma("unroll 4")
#else
#define UNROLL_TAPS
#endif
#define SUMS (ITEM_ROWS * ITEM_COLUMNS / 4)
#if SUMS <= 4 * SLICES
#define UNROLL_SPLITS _Pragma("unroll 4")
#else
#define UNROLL_SPLITS DONT_UNROLL
#endif

// A long chain's table is larger than a constant buffer may be.
#if CHAINED
#define TABLE_SPACE global const
#else
#define TABLE_SPACE constant
#endif

#if BYTES
typedef uint Word;
typedef uint4 Quad;
#define as_quad as_uint4
#else
typedef float Word;
typedef float4 Quad;
#define as_quad as_float4
#endif
#define quad_bits as_float4

typedef global const void* Address;
typedef global void* Target;
typedef local float4* LocalPointer;

// OpenCL C has no private variables outside functions, so this carries what GLSL keeps in globals.
typedef struct {
  Address arena;  // Where the job does not write it.
  Target writable_arena;
  Address constants;
  Address input_edge;
  Target output_edge;
  global int* counters;
  LocalPointer local_memory;
  TABLE_SPACE Job* table_entry;
  // Compilers keep only the fields in use, and load each once, whereas they would read the table
  // anew after every barrier, store and branch.
  Job* job_copy;
  Quad* accumulators;
  int group_index, thread_index;
  uint run;  // Counts the launches of this kernel, from 1.
} Context;

#define launch cx
#if LAZY_JOB
#define job JOB_IN_TABLE
#else
#define job (*cx.job_copy)
#endif
#define group cx.group_index
#define thread cx.thread_index
#define sums cx.accumulators
#define JOB_IN_TABLE (*cx.table_entry)
#define AXES JOB_IN_TABLE.axes
#define LOCAL_MEMORY cx.local_memory

// So that the epilogue's fields take no registers while the sums need them all.
INLINE void reload_job(Context cx) {
#if !CHAINED && !LAZY_JOB
  job = JOB_IN_TABLE;
#endif
}

INLINE void forget_job(Context cx, int count) {}

INLINE int divmod_at(int* n, Divisor divisor) {
  const int quotient = (mul_hi((uint)*n, divisor.multiplier) + (uint)*n) >> divisor.shift;
  const int remainder = *n - quotient * divisor.value;
  *n = quotient;
  return remainder;
}
#define divmod(n, divisor) divmod_at(&n, divisor)

#include "arithmetic.cl"
#include "memory.cl"
#include "counters.cl"
#include "warps.cl"
