// Instantiates every kernel for one vector type.
#pragma once

#include "simd/kernels/multiply.hpp"
#include "simd/kernels/quarters.hpp"
#include "simd/kernels/rowwise.hpp"
#include "simd/kernels/slide.hpp"
#include "simd/kernels/transform.hpp"

namespace tandem::simd {

template <class V>
consteval Kernels make_kernels(const char* name, double multiplications_per_ns,
                               double memory_bytes_per_ns, const Kernels* narrower = nullptr) {
  return {tiling_of<V>(multiplications_per_ns),
          name,
          memory_bytes_per_ns,
          narrower,
          multiply<V>,
          split_quarters<V>,
          join_quarters<V>,
          slide<V>,
          activate<V>,
          calculate<V>,
          softmax<V>,
          standardize<V>,
          fold<V>,
          normalize<V>,
          mix<V>,
          kTransforms<V>,
          sizeof kTransforms<V> / sizeof(Transform)};
}

}  // namespace tandem::simd
