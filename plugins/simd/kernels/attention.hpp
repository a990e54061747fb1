// Attention's micro-kernels: a running softmax with its product for a tile of queries, and the two
// passes over a key-value cache for a few queries.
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

/// As many queries as keep their sums in registers.
inline constexpr size_t kCacheQueries = 4;
/// A pass fetches the key or the value that is so many positions ahead.
inline constexpr size_t kCacheLookahead = 16;

/// Calls `body` for the queries of a pass, a few at a time.
template <class V, class Body>
TANDEM_INLINE void in_register_tiles(CachePass pass, const Body& body) {
  TANDEM_PRECONDITION(pass.queries != 0 && pass.size != 0 && pass.keys <= pass.score_stride);
  for (; pass.queries > kCacheQueries; pass.queries -= kCacheQueries) {
    body.template operator()<kCacheQueries>(pass);
    pass.vectors += kCacheQueries * pass.size;
    pass.scores += kCacheQueries * pass.score_stride;
  }
  switch (pass.queries) {
    case 1: return body.template operator()<1>(pass);
    case 2: return body.template operator()<2>(pass);
    case 3: return body.template operator()<3>(pass);
    default: return body.template operator()<kCacheQueries>(pass);
  }
}

template <class V>
void score_keys(const CachePass& given) {
  in_register_tiles<V>(given, []<size_t Queries>(const CachePass pass) {
    const size_t ahead = kCacheLookahead * pass.cache_stride;
    for (size_t key = 0; key < pass.keys; ++key) {
      const float* const row = pass.cache + key * pass.cache_stride;
      Floats<V> sums[Queries] = {};
      const auto add = [&](size_t at, size_t lanes) {
        __builtin_prefetch(row + ahead + at, 0, 2);
        const Floats<V> x = load_up_to<V>(row + at, lanes);
        TANDEM_UNROLL for (size_t i = 0; i < Queries; ++i) sums[i] =
            V::fma(x, load_up_to<V>(pass.vectors + i * pass.size + at, lanes), sums[i]);
      };
      size_t j = 0;
      for (; j + V::kLanes <= pass.size; j += V::kLanes) add(j, V::kLanes);
      if (j < pass.size) add(j, pass.size - j);
      TANDEM_UNROLL for (size_t i = 0; i < Queries; ++i) pass.scores[i * pass.score_stride + key] =
          fold_lanes<V>(sums[i], [](Floats<V> a, Floats<V> b) { return a + b; });
    }
  });
}

template <class V>
PartialSoftmax weigh_scores(float* scores, size_t count) {
  TANDEM_PRECONDITION(count % V::kLanes == 0);
  // A NaN may get lost here, but still makes its own weight NaN.
  Floats<V> peaks = V::broadcast(-__FLT_MAX__);
  for (size_t j = 0; j < count; j += V::kLanes) peaks = V::max(V::load(scores + j), peaks);
  const float peak = fold_lanes<V>(peaks, [](Floats<V> a, Floats<V> b) { return V::max(a, b); });
  Floats<V> totals{};
  for (size_t j = 0; j < count; j += V::kLanes) {
    const Floats<V> weights = exp_of_negative<V>(V::load(scores + j) - peak);
    V::store(scores + j, weights);
    totals += weights;
  }
  return {peak, fold_lanes<V>(totals, [](Floats<V> a, Floats<V> b) { return a + b; })};
}

/// `Width` vectors of each query's sum from `column` on, of which each has `lanes` floats.
template <class V, size_t Queries, size_t Width>
TANDEM_INLINE void sum_value_columns(const CachePass& pass, size_t column, size_t lanes) {
  const size_t ahead = kCacheLookahead * pass.cache_stride;
  Floats<V> sums[Queries][Width] = {};
  for (size_t key = 0; key < pass.keys; ++key) {
    const float* const row = pass.cache + key * pass.cache_stride + column;
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
      __builtin_prefetch(row + ahead + j * V::kLanes, 0, 2);
      const Floats<V> x = load_up_to<V>(row + j * V::kLanes, lanes);
      TANDEM_UNROLL for (size_t i = 0; i < Queries; ++i) sums[i][j] =
          V::fma(V::broadcast(pass.scores[i * pass.score_stride + key]), x, sums[i][j]);
    }
  }
  TANDEM_UNROLL for (size_t i = 0; i < Queries * Width; ++i) {
    float* const sum = pass.vectors + i / Width * pass.size + column + i % Width * V::kLanes;
    store_up_to<V>(sum, load_up_to<V>(sum, lanes) + sums[i / Width][i % Width], lanes);
  }
}

template <class V>
void sum_values(const CachePass& given) {
  in_register_tiles<V>(given, []<size_t Queries>(const CachePass pass) {
    constexpr size_t kWidth = kMaxNV<V>;
    size_t c = 0;
    for (; c + kWidth * V::kLanes <= pass.size; c += kWidth * V::kLanes)
      sum_value_columns<V, Queries, kWidth>(pass, c, V::kLanes);
    for (; c < pass.size; c += V::kLanes) sum_value_columns<V, Queries, 1>(pass, c, pass.size - c);
  });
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
