// The matrix product under QConv and QMatMul. Whole tiles are requantised in registers. The sums
// of the others pass through memory to one function, which keeps the code small.
#pragma once

#include "simd/kernels/byte_vector.hpp"
#include "simd/kernels/multiply.hpp"

namespace tandem::simd {

/// Adds the words in bytes [k, end) of each left row, times the panel's next rows, to the sums.
template <class V, size_t Height, size_t Width>
TANDEM_INLINE void accumulate_words(Ints<V> (&sums)[Height][Width],
                                    const Byte* const (&left)[Height], size_t k, size_t end,
                                    const int*& panel, Prefetcher& ahead) {
  for (; k != end; k += kWordBytes, panel += Width * V::kLanes) {
    prefetch<V>(ahead);
    Ints<V> weights[Width];
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) weights[j] =
        load_as<V, Ints<V>>(panel + j * V::kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) {
      const Ints<V> x = Ints<V>{} + load_as<V, int>(left[i] + k);
      TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) sums[i][j] =
          V::dot(sums[i][j], x, weights[j]);
    }
  }
}

/// Sums wrap around, which only unsigned numbers may.
template <class V>
TANDEM_INLINE Ints<V> wrapping_sum(Ints<V> a, Ints<V> b, int times = 1) {
  using Unsigned [[gnu::vector_size(sizeof a)]] = unsigned;
  return __builtin_bit_cast(Ints<V>,
                            __builtin_bit_cast(Unsigned, a) +
                                __builtin_bit_cast(Unsigned, b) * static_cast<unsigned>(times));
}

/// What the tiles of one strip share.
template <class V, size_t Width>
class TileEnd {
 public:
  explicit TileEnd(const ByteStrip& strip)
      : strip_(strip),
        is_plain_(strip.columns == Width * V::kLanes && strip.multipliers != nullptr &&
                  !strip.has_weight_zeros),
        encoder_(strip.encoding),
        final_(strip.residual != nullptr ? strip.residual->output : strip.encoding) {
    for (size_t j = 0; j < Width; ++j) {
      const size_t first = j * V::kLanes;
      offsets[j] = load_as<V, Ints<V>>(strip.panel + first);
      if (strip.bias != nullptr) {
        offsets[j] = wrapping_sum<V>(
            offsets[j],
            __builtin_bit_cast(
                Ints<V>, load_bytes<V>(strip.bias + first, (strip.columns - first) * sizeof(int))));
      }
      if (strip.multipliers != nullptr)
        multipliers_[j] = load_as<V, Floats<V>>(strip.multipliers + first);
    }
  }

  TANDEM_INLINE const Byte* left_row(size_t row) const {
    return strip_.left +
           (strip_.left_rows != nullptr ? strip_.left_rows[row] : row * strip_.left_stride);
  }

  template <size_t Height>
  TANDEM_INLINE void finish(size_t row, const Ints<V> (&tile)[Height][Width]) {
    if constexpr (Height == V::kTileRows[Width - 1]) {
      if (is_plain_) {
        return strip_.residual != nullptr ? requantise<true>(tile, row, Height, Width * V::kLanes)
                                          : requantise<false>(tile, row, Height, Width * V::kLanes);
      }
    }
    TANDEM_UNROLL for (size_t i = 0; i < Height * Width; ++i) sums_[i / Width][i % Width] =
        tile[i / Width][i % Width];
    finish_from_memory(row, Height);
  }

  Ints<V> offsets[Width];

 private:
  using Sums = Ints<V>[V::kTileRows[Width - 1]][Width];

  /// So many rows fill a vector of bytes.
  static constexpr size_t kRowsAtOnce = kWordBytes / Width;

  [[gnu::noinline]] void finish_from_memory(size_t row, size_t height) {
    if (strip_.has_weight_zeros) take_off_weight_zeros(row, height);
    if (strip_.multipliers == nullptr) return store_sums(row, height);
    strip_.residual != nullptr ? requantise<true>(sums_, row, height, strip_.columns)
                               : requantise<false>(sums_, row, height, strip_.columns);
  }

  void take_off_weight_zeros(size_t row, size_t height) {
    for (size_t i = 0; i < height; ++i) {
      Ints<V> lanes{};
      for (const Run* run = strip_.runs; run != strip_.runs + strip_.run_count; ++run) {
        const Byte* left = left_row(row + i) + run->offset;
        for (size_t k = 0; k < run->length; k += kBlockBytes<V>) {
          lanes =
              V::dot(lanes, __builtin_bit_cast(Ints<V>, load_bytes<V>(left + k, run->length - k)),
                     Ints<V>{} + 0x01010101);
        }
      }
      unsigned total = 0;
      for (size_t lane = 0; lane < V::kLanes; ++lane) total += static_cast<unsigned>(lanes[lane]);
      for (size_t j = 0; j < Width; ++j) {
        sums_[i][j] = wrapping_sum<V>(sums_[i][j],
                                      load_as<V, Ints<V>>(strip_.panel + (Width + j) * V::kLanes),
                                      static_cast<int>(-total));
      }
    }
  }

  void store_sums(size_t row, size_t height) const {
    for (size_t i = 0; i < height; ++i) {
      for (size_t j = 0; j < Width; ++j) {
        store_bytes<V>(strip_.output + (row + i) * strip_.output_stride + j * kBlockBytes<V>,
                       sums_[i][j], (strip_.columns - j * V::kLanes) * sizeof(int));
      }
    }
  }

  template <bool Adds>
  TANDEM_INLINE void requantise(const Sums& sums, size_t row, size_t height, size_t columns) const {
    // Stores cannot alias local copies.
    const size_t stride = strip_.output_stride;
    const size_t addend_stride = strip_.addend_stride;
    const Byte* const addend = strip_.addend;
    Byte* const output = strip_.output + row * stride;
    const Encoder<V> own = encoder_;
    const Encoder<V> encoder = final_;
    const Residual add = Adds ? *strip_.residual : Residual{};
    const auto shift = static_cast<float>((strip_.encoding.zero - add.own_zero) * add.own_factor -
                                          add.other.zero * add.other_factor);
    Floats<V> multipliers[Width];
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) multipliers[j] = multipliers_[j];

    TANDEM_UNROLL for (size_t first = 0; first < V::kTileRows[Width - 1]; first += kRowsAtOnce) {
      if (first >= height) break;
      Floats<V> steps[kWordBytes] = {};
      TANDEM_UNROLL for (size_t v = 0; v < kRowsAtOnce * Width; ++v) {
        const size_t i = v < Width || first + v / Width < height ? first + v / Width : first;
        const size_t j = v % Width;
        steps[v] = to_floats<V>(sums[i][j]) * multipliers[j];
        if constexpr (Adds) {
          // Each term and each partial sum is a whole number below 2^24, and so exact.
          const Floats<V> a = to_floats<V>(V::round(V::min(V::max(steps[v], own.least), own.most)));
          const Floats<V> b = load_as_floats<V>(addend + (row + i) * addend_stride + j * V::kLanes,
                                                j + 1 < Width ? V::kLanes : columns - j * V::kLanes,
                                                add.other.flip);
          steps[v] = (a * static_cast<float>(add.own_factor) +
                      (b * static_cast<float>(add.other_factor) + shift)) *
                     add.multiplier;
        }
      }
      const Bytes<V> bytes = encoder.consecutive(steps);
      TANDEM_UNROLL for (size_t i = 0; i < kRowsAtOnce; ++i) {
        if (i != 0 && first + i >= height) break;
        Byte* const to = output + (first + i) * stride;
        if (columns == Width * V::kLanes) {
          __builtin_memcpy(to, reinterpret_cast<const Byte*>(&bytes) + i * Width * V::kLanes,
                           Width * V::kLanes);
        } else {
          V::store_range(to, bytes, i * Width * V::kLanes, columns);
        }
      }
    }
  }

  const ByteStrip& strip_;
  bool is_plain_;
  Sums sums_;
  Encoder<V> encoder_;
  Encoder<V> final_;
  Floats<V> multipliers_[Width] = {};
};

template <class V, size_t Height, size_t Width>
[[gnu::noinline]] void multiply_byte_tiles(const ByteStrip& strip, TileEnd<V, Width>& tile,
                                           size_t row, size_t end, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (; row != end; row += Height) {
    const Byte* left[Height];
    Ints<V> sums[Height][Width];
    TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) {
      left[i] = tile.left_row(row + i);
      __builtin_prefetch(strip.output + (row + i) * strip.output_stride);
      if (strip.addend != nullptr)
        __builtin_prefetch(strip.addend + (row + i) * strip.addend_stride);
      TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) sums[i][j] = tile.offsets[j];
    }
    const int* panel = strip.panel + kHeaderRows * Width * V::kLanes;
    const Run* run = strip.runs;
    do {
      V::accumulate(sums, left, run->offset, run->offset + run->length, panel, ahead);
    } while (++run != strip.runs + strip.run_count);
    tile.finish(row, sums);
  }
  prefetcher = ahead;
}

template <class V, size_t Width, size_t Height = V::kTileRows[Width - 1]>
TANDEM_INLINE void multiply_byte_tiles_of(size_t height, const ByteStrip& strip,
                                          TileEnd<V, Width>& tile, size_t row, size_t end,
                                          Prefetcher& ahead) {
  if (height == Height) {
    multiply_byte_tiles<V, Height, Width>(strip, tile, row, end, ahead);
  } else if constexpr (Height > 1) {
    multiply_byte_tiles_of<V, Width, Height - 1>(height, strip, tile, row, end, ahead);
  }
}

template <class V, size_t Width = kPanelVectors<V>>
void multiply_bytes(const ByteStrip& strip) {
  if constexpr (Width > 1) {
    if (strip.columns <= (Width - 1) * V::kLanes) return multiply_bytes<V, Width - 1>(strip);
  }
  TileEnd<V, Width> tile(strip);
  cover_with_tiles<V, Width>(strip, strip.depth / kWordBytes,
                             [&](size_t height, size_t row, size_t end, Prefetcher& ahead) {
                               multiply_byte_tiles_of<V, Width>(height, strip, tile, row, end,
                                                                ahead);
                             });
}

}  // namespace tandem::simd
