// What the kernels ask of a vector type V, and the helpers that they share.
//
// V has the GCC vector types Floats and Bits; kLanes; kMR, the rows of a GEMM register tile for
// each width from one vector up; and load, store, load_first, store_first, broadcast, fma,
// sqrt, min, max and accumulate. min and max give NaN if their second argument is or, with
// kMinMaxKeepNan, if either is.
//
// Each V lives in an unnamed namespace, and every function in this folder is a template over it.
// That keeps code for one instruction set out of the others' reach, so call nothing inline from
// elsewhere.
#pragma once

#include "simd/kernels/kernels.hpp"

#define TANDEM_INLINE [[gnu::always_inline]] inline

// Arrays of vectors stay in registers only if their loops are unrolled. Instrumented builds would
// take minutes to compile that way, for no gain.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TANDEM_UNROLL
#else
#define TANDEM_UNROLL _Pragma("GCC unroll 32")
#endif

namespace tandem::simd {

template <class V>
using Floats = typename V::Floats;

/// Touches no more than `count` floats.
template <class V>
TANDEM_INLINE Floats<V> load_up_to(const float* source, size_t count) {
  return count >= V::kLanes ? V::load(source) : V::load_first(source, count);
}

template <class V>
TANDEM_INLINE void store_up_to(float* destination, Floats<V> value, size_t count) {
  if (count >= V::kLanes) {
    V::store(destination, value);
  } else {
    V::store_first(destination, value, count);
  }
}

template <class V>
TANDEM_INLINE Floats<V> clamp(Floats<V> value, float min, float max) {
  return V::min(V::broadcast(max), V::max(V::broadcast(min), value));
}

/// Partial loads and stores for four lanes, where there are no masks.
template <class V>
TANDEM_INLINE Floats<V> load_lanes(const float* source, size_t count) {
  return Floats<V>{source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0};
}

template <class V>
TANDEM_INLINE void store_lanes(float* destination, Floats<V> value, size_t count) {
  destination[0] = value[0];
  if (count > 1) destination[1] = value[1];
  if (count > 2) destination[2] = value[2];
}

}  // namespace tandem::simd
