// Attention's micro-kernels: a running softmax with its product for a tile of queries, and the two
// products of a matrix and a vector for a single query.
#pragma once

#include "simd/kernels/gemm.hpp"
#include "simd/kernels/math.hpp"
#include "simd/kernels/summation.hpp"

namespace tandem::simd {

/// Shrinks the sums of `height` elements from `first` on, and adds the weighted values. It is a
/// GEMM whose A is transposed, so the values need no packing.
template <class V, size_t NV, size_t MR = V::kMR[NV - 1]>
void weigh_values(const AttentionBlock& block, size_t first, size_t height,
                  const Floats<V> (&shrink)[NV]) {
  if constexpr (MR > 1) {
    if (height != MR) return weigh_values<V, NV, MR - 1>(block, first, height, shrink);
  }
  float* const tile = block.sums + first * NV * V::kLanes;
  Floats<V> sums[MR][NV] = {};
  const float* scores = block.scores;
  const float* const values = block.values + first;
  const size_t stride = block.value_stride;
  for (size_t key = 0, keys = block.keys; key < keys; ++key, scores += NV * V::kLanes) {
    Floats<V> weights[NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) weights[j] = V::load(scores + j * V::kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      const Floats<V> x = V::broadcast(values[key * stride + i]);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] = V::fma(x, weights[j], sums[i][j]);
    }
  }
  TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) {
    float* const sum = tile + i * V::kLanes;
    V::store(sum, V::fma(V::load(sum), shrink[i % NV], sums[i / NV][i % NV]));
  }
}

template <class V, size_t NV = kMaxNV<V>>
void attend(const AttentionBlock& block) {
  if constexpr (NV > 1) {
    if (block.width != NV * V::kLanes) return attend<V, NV - 1>(block);
  }
  TANDEM_PRECONDITION(block.width == NV * V::kLanes && block.keys != 0 && block.value_size != 0);
  constexpr size_t kWidth = NV * V::kLanes;
  float* const begin = block.scores;
  const float* const end = begin + block.keys * kWidth;
  Floats<V> peaks[NV];
  TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) peaks[j] = V::load(block.peaks + j * V::kLanes);
  // A NaN may get lost here, but still makes its own weight NaN.
  for (const float* row = begin; row != end; row += kWidth) {
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) peaks[j] =
        V::max(V::load(row + j * V::kLanes), peaks[j]);
  }
  Floats<V> shrink[NV];
  for (size_t j = 0; j < NV; ++j) {
    const size_t lane = j * V::kLanes;
    Floats<V> total{};
    for (size_t at = lane; begin + (at - lane) != end; at += kWidth) {
      const Floats<V> weight = exp_of_negative<V>(V::load(begin + at) - peaks[j]);
      V::store(begin + at, weight);
      total += weight;
    }
    shrink[j] = exp_of_negative<V>(V::load(block.peaks + lane) - peaks[j]);
    V::store(block.peaks + lane, peaks[j]);
    V::store(block.totals + lane, V::fma(V::load(block.totals + lane), shrink[j], total));
  }
  size_t first = 0;
  for (size_t tiles = (block.value_size - 1) / V::kMR[NV - 1] + 1; tiles != 0; --tiles) {
    const size_t height = (block.value_size - first) / tiles;
    weigh_values<V, NV>(block, first, height, shrink);
    first += height;
  }
}

template <class V>
void dot_rows(const float* factors, float scale, const Rows& given) {
  const Rows rows = given;  // Stores cannot alias a local copy.
  const size_t whole = rows.length / V::kLanes * V::kLanes;
  const size_t rest = rows.length - whole;
  for (size_t i = 0; i < rows.count; ++i) {
    const float* row = rows.input + i * rows.input_stride;
    Floats<V> sum{};
    for (size_t j = 0; j < whole; j += V::kLanes)
      sum = V::fma(V::load(row + j), V::load(factors + j), sum);
    if (rest != 0)
      sum = V::fma(V::load_first(row + whole, rest), V::load_first(factors + whole, rest), sum);
    rows.output[i * rows.output_stride] =
        scale * fold_lanes<V>(sum, [](Floats<V> a, Floats<V> b) { return a + b; });
  }
}

/// `Width` vectors of the output from `column` on, of which each has `lanes` floats.
template <class V, size_t Width>
TANDEM_INLINE void sum_weighted_columns(const float* factors, const Rows& rows, size_t column,
                                        size_t lanes) {
  Floats<V> sums[Width] = {};
  for (size_t i = 0; i < rows.count; ++i) {
    const float* row = rows.input + i * rows.input_stride + column;
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) sums[j] =
        V::fma(V::broadcast(factors[i]), load_up_to<V>(row + j * V::kLanes, lanes), sums[j]);
  }
  TANDEM_UNROLL for (size_t j = 0; j < Width; ++j)
      store_up_to<V>(rows.output + column + j * V::kLanes, sums[j], lanes);
}

template <class V>
void weighted_sum(const float* factors, const Rows& given) {
  constexpr size_t kWidth = 4;
  const Rows rows = given;
  size_t c = 0;
  for (; c + kWidth * V::kLanes <= rows.length; c += kWidth * V::kLanes)
    sum_weighted_columns<V, kWidth>(factors, rows, c, V::kLanes);
  for (; c < rows.length; c += V::kLanes)
    sum_weighted_columns<V, 1>(factors, rows, c, rows.length - c);
}

}  // namespace tandem::simd
