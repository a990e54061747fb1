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
  return {.name = name,
          .lanes = V::kLanes,
          .panel_vectors = kPanelVectors<V>,
          .tile_rows = V::kTileRows[kPanelVectors<V> - 1],
          .multiplications_per_ns = multiplications_per_ns,
          .memory_bytes_per_ns = memory_bytes_per_ns,
          .narrower = narrower,
          .multiply = multiply<V>,
          .split_quarters = split_quarters<V>,
          .join_quarters = join_quarters<V>,
          .slide = slide<V>,
          .activate = activate<V>,
          .calculate = calculate<V>,
          .softmax = softmax<V>,
          .standardize = standardize<V>,
          .fold = fold<V>,
          .normalize = normalize<V>,
          .mix = mix<V>,
          .transforms = kTransforms<V>,
          .transform_count = sizeof kTransforms<V> / sizeof(Transform)};
}

}  // namespace tandem::simd
