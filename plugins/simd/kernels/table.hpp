// Instantiates every kernel for one vector type.
#pragma once

#include "simd/kernels/attention.hpp"
#include "simd/kernels/gates.hpp"
#include "simd/kernels/gemm.hpp"
#include "simd/kernels/rowwise.hpp"
#include "simd/kernels/short_weights.hpp"
#include "simd/kernels/strassen.hpp"
#include "simd/kernels/window.hpp"
#include "simd/kernels/winograd.hpp"

namespace tandem::simd {

/// `narrower` is the table with half the lanes, if there is one.
template <class V>
consteval Kernels make_kernels(const char* name, Throughput throughput,
                               const Kernels* narrower = nullptr) {
  static_assert(sizeof(Floats<V>) == V::kLanes * sizeof(float));
  static_assert(sizeof(typename V::Bits) == sizeof(Floats<V>));
  Kernels table{tiling_of<V>(throughput.multiplications_per_ns)};
  table.name = name;
  table.memory_bytes_per_ns = throughput.memory_bytes_per_ns;
  table.narrower = narrower;
  table.gemm = gemm<V>;
  add_short_weight_kernels<V, ShortFloat::kFloat16>(table);
  add_short_weight_kernels<V, ShortFloat::kBfloat16>(table);
  table.strassen_input = strassen_input<V>;
  table.strassen_output = strassen_output<V>;
  table.window_row = window_row<V>;
  table.activate = activate<V>;
  table.arithmetic = apply_arithmetic<V>;
  table.softmax = softmax<V>;
  table.layer_norm = layer_norm<V>;
  table.attend = attend<V>;
  table.score_keys = score_keys<V>;
  table.weigh_scores = weigh_scores<V>;
  table.sum_values = sum_values<V>;
  table.reduce = reduce_rows<V>;
  table.range = find_range<V>;
  table.lrn = lrn_rows<V>;
  table.weighted_sum = weighted_sum<V>;
  table.row_times_panels = row_times_panels<V>;
  table.gates = gates<V>;
  table.round_to_bytes = round_to_bytes<V>;
  table.transforms = kTransforms<V>;
  table.transform_count = sizeof kTransforms<V> / sizeof(WinogradTransform);
  return table;
}

}  // namespace tandem::simd
