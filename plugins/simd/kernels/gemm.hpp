// The GEMM micro-kernel under every convolution and fully connected layer. It keeps a tile of C in
// registers, which is MR rows by NV vectors, so NR is NV times the lanes.
#pragma once

#include <cstdint>

#include "simd/kernels/vector.hpp"

namespace tandem::simd {

/// Walks over the next block of weights, a little for each row of the present one. The address is
/// an integer because it may pass the end of the weights, where a prefetch does nothing.
struct Prefetcher {
  std::uintptr_t address;
  size_t step;
};

/// With two, even a block of two tiles reaches every cache line of the next.
inline constexpr size_t kPrefetchesPerStep = 2;

template <class V>
TANDEM_INLINE void prefetch(Prefetcher& ahead, size_t steps = 1) {
  TANDEM_UNROLL for (size_t i = 0; i < kPrefetchesPerStep; ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(ahead.address + i * ahead.step * steps), 0, 2);
  }
  ahead.address += kPrefetchesPerStep * ahead.step * steps;
}

/// Adds elements [k, end) of each row of A, times the panel's next rows, to the sums.
template <class V, size_t MR, size_t NV>
TANDEM_INLINE void accumulate_by_broadcast(Floats<V> (&sums)[MR][NV],
                                           const float* const (&a_rows)[MR], size_t k, size_t end,
                                           const float*& panel, Prefetcher& ahead) {
  for (; k != end; ++k, panel += NV * V::kLanes) {
    prefetch<V>(ahead);
    Floats<V> weights[NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) weights[j] = V::load(panel + j * V::kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      const Floats<V> x = V::broadcast(a_rows[i][k]);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
        sums[i][j] = V::fma(x, weights[j], sums[i][j]);
      }
    }
  }
}

/// With so few rows, the time goes to fetching the weights. The processor's own prefetcher does
/// that fastest, and if it follows several parts of the panel at once.
template <class V, size_t MR, size_t NV>
TANDEM_INLINE void accumulate_in_streams(Floats<V> (&sums)[MR][NV],
                                         const float* const (&a_rows)[MR], const GemmArgs& args) {
  constexpr size_t kStreams = 4;
  constexpr size_t kSteps = 4;
  const size_t offset = args.segments->offset;
  const size_t part = args.kc / (kStreams * kSteps) * kSteps;
  const size_t turns = kStreams * part / kSteps;
  Prefetcher idle{reinterpret_cast<std::uintptr_t>(a_rows[0]), 0};
  // A language model's first token has a few huge terms, which take the last digits of all that are
  // added after them. So short sums are added up by Kahan's method, while the weights arrive.
  constexpr size_t kTurnsApart = 4;
  Floats<V> totals[MR][NV]{};
  // The last turn takes what does not divide evenly.
  for (size_t turn = 0; turn <= turns; ++turn) {
    const size_t k =
        turn == turns ? kStreams * part : turn % kStreams * part + turn / kStreams * kSteps;
    const float* panel = args.panel + k * NV * V::kLanes / (requires { V::kShortType; } ? 2 : 1);
    V::accumulate(sums, a_rows, offset + k, offset + (turn == turns ? args.kc : k + kSteps), panel,
                  idle);
    if (turn % kTurnsApart + 1 != kTurnsApart && turn != turns) continue;
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) {
      Floats<V>& total = totals[i / NV][i % NV];
      Floats<V>& sum = sums[i / NV][i % NV];
      const Floats<V> next = total + sum;
      // What rounding has lost starts the next sum. An infinite total has lost nothing.
      const Floats<V> lost = sum - (next - total);
      // NOLINTNEXTLINE(misc-redundant-expression): it is NaN for an infinity.
      sum = turn == turns ? next : next - next == 0 ? lost : Floats<V>{};
      total = next;
    }
  }
}

/// The epilogue of a tile whose last vector is partly outside the output.
template <class V>
[[gnu::noinline]] void finish_ragged(const GemmArgs& args, size_t row, size_t height,
                                     const float* sums) {
  for (size_t i = row; i < row + height; ++i) {
    for (size_t j = 0; j < args.nr; j += V::kLanes, sums += V::kLanes) {
      const size_t count = args.nr - j;
      Floats<V> sum = V::load(sums);
      if (args.addend != nullptr) {
        sum += load_up_to<V>(args.addend + i * args.addend_stride + j, count);
      }
      store_up_to<V>(args.output + i * args.output_stride + j,
                     clamp<V>(sum, args.clamp.min, args.clamp.max), count);
    }
  }
}

template <class V, size_t MR, size_t NV>
TANDEM_INLINE void finish_tile(const GemmArgs& args, size_t row, Floats<V> (&sums)[MR][NV]) {
  if (args.nr != NV * V::kLanes) {
    float spilled[MR * NV * V::kLanes];
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) {
      V::store(spilled + i * V::kLanes, sums[i / NV][i % NV]);
    }
    finish_ragged<V>(args, row, MR, spilled);
    return;
  }
  if (args.addend != nullptr) {
    const float* addend = args.addend + row * args.addend_stride;
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i, addend += args.addend_stride) {
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] += V::load(addend + j * V::kLanes);
    }
  }
  if (args.clamp.min != -kInfinity) {
    const Floats<V> min = V::broadcast(args.clamp.min);
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) {
      sums[i / NV][i % NV] = V::max(min, sums[i / NV][i % NV]);
    }
  }
  if (args.clamp.max != kInfinity) {
    const Floats<V> max = V::broadcast(args.clamp.max);
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) {
      sums[i / NV][i % NV] = V::min(max, sums[i / NV][i % NV]);
    }
  }
  const size_t stride = args.output_stride;
  float* output = args.output + row * stride;
  TANDEM_UNROLL for (size_t i = 0; i < MR; ++i, output += stride) {
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) V::store(output + j * V::kLanes, sums[i][j]);
  }
}

/// Fetches a tile's place in a matrix while the tile is being summed.
template <class V, size_t MR, size_t NV>
TANDEM_INLINE void prefetch_tile(const float* tile, size_t stride) {
  constexpr size_t kLineFloats = 16;
  TANDEM_UNROLL for (size_t i = 0; i < MR; ++i, tile += stride) {
    TANDEM_UNROLL for (size_t j = 0; j < NV * V::kLanes; j += kLineFloats)
        __builtin_prefetch(tile + j);
  }
}

template <class V, size_t MR, size_t NV>
[[gnu::noinline]] void gemm_microkernel(const GemmArgs& args, size_t row, size_t end,
                                        Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (; row != end; row += MR) {
    prefetch_tile<V, MR, NV>(args.output + row * args.output_stride, args.output_stride);
    if (args.addend != nullptr && args.addend != args.output) {
      prefetch_tile<V, MR, NV>(args.addend + row * args.addend_stride, args.addend_stride);
    }
    const float* a_rows[MR];
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      a_rows[i] = args.a +
                  (args.a_offsets != nullptr ? args.a_offsets[row + i] : (row + i) * args.a_stride);
    }
    Floats<V> sums[MR][NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
      Floats<V> bias{};
      if (args.bias != nullptr) {
        const float* source = args.bias + j * V::kLanes;
        bias = j + 1 < NV ? V::load(source) : load_up_to<V>(source, args.nr - j * V::kLanes);
      }
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) sums[i][j] = bias;
    }
    if constexpr (MR <= kStreamingRows) {
      if (args.streams_weights) {
        accumulate_in_streams<V>(sums, a_rows, args);
        finish_tile<V>(args, row, sums);
        continue;
      }
    }
    const float* panel = args.panel;
    const Segment* segment = args.segments;
    do {
      V::accumulate(sums, a_rows, segment->offset, segment->offset + segment->length, panel, ahead);
    } while (++segment != args.segments + args.segment_count);
    finish_tile<V>(args, row, sums);
  }
  prefetcher = ahead;
}

template <class V, size_t NV, size_t MR = V::kMR[NV - 1]>
TANDEM_INLINE void dispatch_gemm_microkernel(size_t height, const GemmArgs& args, size_t row,
                                             size_t end, Prefetcher& ahead) {
  if (height == MR) {
    gemm_microkernel<V, MR, NV>(args, row, end, ahead);
  } else if constexpr (MR > 1) {
    dispatch_gemm_microkernel<V, NV, MR - 1>(height, args, row, end, ahead);
  }
}

template <class V>
inline constexpr size_t kMaxNV = sizeof V::kMR / sizeof V::kMR[0];

template <class V>
constexpr GemmTiling tiling_of(double multiplications_per_ns) {
  static_assert(V::kLanes <= kMaxLanes && kMaxNV<V> * V::kLanes <= kMaxNR);
  return {V::kLanes, kMaxNV<V>, V::kMR[kMaxNV<V> - 1], multiplications_per_ns};
}

/// Calls tiles(height, first row, end, prefetcher) to cover the m rows; a tile takes `k_steps`
/// steps. Tiles differ in height by one row at most, because a thin last tile would run far below
/// peak.
template <class V, size_t NV, class Args, class Tiles>
TANDEM_INLINE void cover_with_tiles(const Args& args, size_t k_steps, const Tiles& tiles) {
  constexpr size_t kRows = V::kMR[NV - 1];
  const size_t count = (args.m + kRows - 1) / kRows;
  const size_t height = args.m / count;
  const size_t taller_rows = args.m % count * (height + 1);
  const size_t steps = count * k_steps * kPrefetchesPerStep;
  Prefetcher ahead{reinterpret_cast<std::uintptr_t>(args.next_weights),
                   (args.next_weights_size * sizeof(float) + steps - 1) / steps};
  if (taller_rows != 0) tiles(height + 1, 0, taller_rows, ahead);
  tiles(height, taller_rows, args.m, ahead);
}

template <class V, size_t NV = kMaxNV<V>>
void gemm(const GemmArgs& args) {
  if constexpr (NV > 1) {
    if (args.nr <= (NV - 1) * V::kLanes) return gemm<V, NV - 1>(args);
  }
  TANDEM_PRECONDITION(args.m != 0 && args.kc != 0 && args.segment_count != 0);
  TANDEM_PRECONDITION(!args.streams_weights || args.segment_count == 1);
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= NV * V::kLanes);
  cover_with_tiles<V, NV>(args, args.kc,
                          [&](size_t height, size_t row, size_t end, Prefetcher& ahead) {
                            dispatch_gemm_microkernel<V, NV>(height, args, row, end, ahead);
                          });
}

}  // namespace tandem::simd
