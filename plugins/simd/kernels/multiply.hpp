// The matrix product under every convolution and fully connected layer, in register tiles.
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

/// Adds elements [k, end) of each left row, times the panel's next rows, to the sums.
template <class V, size_t Height, size_t Width>
TANDEM_INLINE void accumulate_by_broadcast(Floats<V> (&sums)[Height][Width],
                                           const float* const (&left)[Height], size_t k, size_t end,
                                           const float*& panel, Prefetcher& ahead) {
  for (; k != end; ++k, panel += Width * V::kLanes) {
    prefetch<V>(ahead);
    Floats<V> weights[Width];
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) weights[j] = V::load(panel + j * V::kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) {
      const Floats<V> x = V::broadcast(left[i][k]);
      TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
        sums[i][j] = V::fma(x, weights[j], sums[i][j]);
      }
    }
  }
}

/// Ends a tile whose last vector is partly outside the output.
template <class V>
[[gnu::noinline]] void finish_ragged(const Strip& strip, size_t row, size_t height,
                                     const float* sums) {
  for (size_t i = row; i < row + height; ++i) {
    for (size_t j = 0; j < strip.columns; j += V::kLanes, sums += V::kLanes) {
      const size_t count = strip.columns - j;
      Floats<V> sum = V::load(sums);
      if (strip.addend != nullptr) {
        sum += load_up_to<V>(strip.addend + i * strip.addend_stride + j, count);
      }
      store_up_to<V>(strip.output + i * strip.output_stride + j,
                     clamp<V>(sum, strip.clamp.min, strip.clamp.max), count);
    }
  }
}

template <class V, size_t Height, size_t Width>
TANDEM_INLINE void finish_tile(const Strip& strip, size_t row, Floats<V> (&sums)[Height][Width]) {
  if (strip.columns != Width * V::kLanes) {
    float spilled[Height * Width * V::kLanes];
    TANDEM_UNROLL for (size_t i = 0; i < Height * Width; ++i) {
      V::store(spilled + i * V::kLanes, sums[i / Width][i % Width]);
    }
    finish_ragged<V>(strip, row, Height, spilled);
    return;
  }
  if (strip.addend != nullptr) {
    const float* addend = strip.addend + row * strip.addend_stride;
    TANDEM_UNROLL for (size_t i = 0; i < Height; ++i, addend += strip.addend_stride) {
      TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) sums[i][j] +=
          V::load(addend + j * V::kLanes);
    }
  }
  if (strip.clamp.min != -kInfinity) {
    const Floats<V> min = V::broadcast(strip.clamp.min);
    TANDEM_UNROLL for (size_t i = 0; i < Height * Width; ++i) {
      sums[i / Width][i % Width] = V::max(min, sums[i / Width][i % Width]);
    }
  }
  if (strip.clamp.max != kInfinity) {
    const Floats<V> max = V::broadcast(strip.clamp.max);
    TANDEM_UNROLL for (size_t i = 0; i < Height * Width; ++i) {
      sums[i / Width][i % Width] = V::min(max, sums[i / Width][i % Width]);
    }
  }
  const size_t stride = strip.output_stride;
  float* output = strip.output + row * stride;
  TANDEM_UNROLL for (size_t i = 0; i < Height; ++i, output += stride) {
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) V::store(output + j * V::kLanes, sums[i][j]);
  }
}

/// Fetches a tile's place in a matrix while the tile is being summed.
template <class V, size_t Height, size_t Width>
TANDEM_INLINE void prefetch_tile(const float* tile, size_t stride) {
  constexpr size_t kLine = 16;
  TANDEM_UNROLL for (size_t i = 0; i < Height; ++i, tile += stride) {
    TANDEM_UNROLL for (size_t j = 0; j < Width * V::kLanes; j += kLine)
        __builtin_prefetch(tile + j);
  }
}

template <class V, size_t Height, size_t Width>
[[gnu::noinline]] void multiply_tiles(const Strip& strip, size_t row, size_t end,
                                      Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (; row != end; row += Height) {
    prefetch_tile<V, Height, Width>(strip.output + row * strip.output_stride, strip.output_stride);
    if (strip.addend != nullptr && strip.addend != strip.output) {
      prefetch_tile<V, Height, Width>(strip.addend + row * strip.addend_stride,
                                      strip.addend_stride);
    }
    const float* left[Height];
    TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) {
      left[i] = strip.left + (strip.left_rows != nullptr ? strip.left_rows[row + i]
                                                         : (row + i) * strip.left_stride);
    }
    Floats<V> sums[Height][Width];
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
      Floats<V> bias{};
      if (strip.bias != nullptr) {
        const float* source = strip.bias + j * V::kLanes;
        bias =
            j + 1 < Width ? V::load(source) : load_up_to<V>(source, strip.columns - j * V::kLanes);
      }
      TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) sums[i][j] = bias;
    }
    const float* panel = strip.panel;
    const Run* run = strip.runs;
    do {
      V::accumulate(sums, left, run->offset, run->offset + run->length, panel, ahead);
    } while (++run != strip.runs + strip.run_count);
    finish_tile<V>(strip, row, sums);
  }
  prefetcher = ahead;
}

template <class V, size_t Width, size_t Height = V::kTileRows[Width - 1]>
TANDEM_INLINE void multiply_tiles_of(size_t height, const Strip& strip, size_t row, size_t end,
                                     Prefetcher& ahead) {
  if (height == Height) {
    multiply_tiles<V, Height, Width>(strip, row, end, ahead);
  } else if constexpr (Height > 1) {
    multiply_tiles_of<V, Width, Height - 1>(height, strip, row, end, ahead);
  }
}

template <class V>
inline constexpr size_t kPanelVectors = sizeof V::kTileRows / sizeof V::kTileRows[0];

template <class V>
consteval Tiling tiling_of(double multiplications_per_ns) {
  return {V::kLanes, kPanelVectors<V>, V::kTileRows[kPanelVectors<V> - 1], multiplications_per_ns};
}

/// Calls tiles(height, first row, end, prefetcher) to cover a strip of so many steps. Tiles differ
/// in height by one row at most, because a thin last tile would run far below peak.
template <class V, size_t Width, class AnyStrip, class Tiles>
TANDEM_INLINE void cover_with_tiles(const AnyStrip& strip, size_t depth, const Tiles& tiles) {
  constexpr size_t kHeight = V::kTileRows[Width - 1];
  const size_t count = (strip.rows + kHeight - 1) / kHeight;
  const size_t height = strip.rows / count;
  const size_t taller_rows = strip.rows % count * (height + 1);
  const size_t steps = count * depth * kPrefetchesPerStep;
  Prefetcher ahead{reinterpret_cast<std::uintptr_t>(strip.upcoming),
                   (strip.upcoming_size * sizeof(float) + steps - 1) / steps};
  if (taller_rows != 0) tiles(height + 1, 0, taller_rows, ahead);
  tiles(height, taller_rows, strip.rows, ahead);
}

template <class V, size_t Width = kPanelVectors<V>>
void multiply(const Strip& strip) {
  if constexpr (Width > 1) {
    if (strip.columns <= (Width - 1) * V::kLanes) return multiply<V, Width - 1>(strip);
  }
  cover_with_tiles<V, Width>(strip, strip.depth,
                             [&](size_t height, size_t row, size_t end, Prefetcher& ahead) {
                               multiply_tiles_of<V, Width>(height, strip, row, end, ahead);
                             });
}

}  // namespace tandem::simd
