// Depthwise convolution and pooling in 8 bits. Four taps of a channel are interleaved into a word,
// so that the instruction of the GEMM sums them.
#pragma once

#include "simd/kernels/qgemm.hpp"

namespace tandem::simd {

/// Calls body(block, first channel, channels). The last is a constant if the block is whole.
template <class V, class Body>
TANDEM_INLINE void for_each_block(size_t channels, const Body& body) {
  if (channels < kBlockBytes<V>) return body(0, 0, channels);
  const size_t last = channels - kBlockBytes<V>;
  for (size_t c = 0; c < channels; c += kBlockBytes<V>)
    body(c / kBlockBytes<V>, c < last ? c : last, kBlockBytes<V>);
}

/// Of `Count` taps; the other bytes of each word are not specified.
template <class V, size_t Count = kWordBytes>
TANDEM_INLINE void load_words(const Byte* const* taps, size_t offset, size_t channels,
                              Ints<V> (&words)[kWordBytes]) {
  Bytes<V> bytes[kWordBytes] = {};
  TANDEM_UNROLL for (size_t i = 0; i < Count; ++i) bytes[i] =
      load_bytes<V>(taps[i] + offset, channels);
  V::interleave(bytes, words);
}

template <class V>
struct DepthwiseBlock {
  TANDEM_INLINE DepthwiseBlock(const DepthwiseWeights& weights, size_t tap_count, size_t block) {
    const size_t rows = 1 + tap_count / kWordBytes * (weights.has_weight_zero_points ? 2 : 1);
    const int* packed = weights.packed + block * rows * kBlockBytes<V>;
    words = packed + kBlockBytes<V>;
    TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) {
      const size_t at = block * kBlockBytes<V> + v * V::kLanes;
      offsets[v] = load_as<V, Ints<V>>(packed + v * V::kLanes);
      if (weights.bias != nullptr)
        offsets[v] = wrapping_sum<V>(offsets[v], load_as<V, Ints<V>>(weights.bias + at));
      if (weights.multipliers != nullptr)
        multipliers[v] = load_as<V, Floats<V>>(weights.multipliers + at);
    }
  }

  /// For the taps from `tap` on.
  TANDEM_INLINE Ints<V> weights_at(size_t tap, size_t v) const {
    return load_as<V, Ints<V>>(words + (tap + v) * V::kLanes);
  }

  TANDEM_INLINE Bytes<V> requantise(const Requantizer<V>& requantizer,
                                    const Ints<V> (&sums)[kWordBytes]) const {
    Floats<V> scaled[kWordBytes];
    TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) scaled[v] =
        to_floats<V>(sums[v]) * multipliers[v];
    return requantizer.interleaved(scaled);
  }

  const int* words;
  Ints<V> offsets[kWordBytes];
  Floats<V> multipliers[kWordBytes] = {};
};

/// Stores a block's sums in the order of their channels.
template <class V>
TANDEM_INLINE void store_block_sums(Byte* output, const Ints<V> (&sums)[kWordBytes],
                                    size_t channels) {
  constexpr size_t kQuad = 4 * sizeof(int);
  Byte ordered[sizeof sums];
  Byte* const to = channels == kBlockBytes<V> ? output : ordered;
  TANDEM_UNROLL for (size_t i = 0; i < V::kLanes; ++i) {
    const Ints<V> vector = sums[i % kWordBytes];
    __builtin_memcpy(to + i * kQuad,
                     reinterpret_cast<const Byte*>(&vector) + i / kWordBytes * kQuad, kQuad);
  }
  if (to != output) __builtin_memcpy(output, ordered, channels * sizeof(int));
}

template <class V, bool HasZeros>
void depthwise_any(const ByteWindows& given, const DepthwiseWeights& weights) {
  const ByteWindows row = given;  // Stores cannot alias a local copy.
  const Requantizer<V> requantizer(row.quant);
  for_each_block<V>(
      row.channels, [&](size_t index, size_t c, size_t channels) __attribute__((always_inline)) {
        const DepthwiseBlock<V> block(weights, row.tap_count, index);
        for (size_t x = 0; x < row.pixels; ++x) {
          Ints<V> sums[kWordBytes];
          Ints<V> excess[kWordBytes] = {};
          TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) sums[v] = block.offsets[v];
          for (size_t tap = 0; tap < row.tap_count; tap += kWordBytes) {
            Ints<V> words[kWordBytes];
            load_words<V>(row.taps + tap, x * row.step + c, channels, words);
            TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) {
              sums[v] = V::dot(sums[v], words[v], block.weights_at(tap, v));
              if constexpr (HasZeros)
                excess[v] = V::dot(excess[v], words[v], block.weights_at(row.tap_count + tap, v));
            }
          }
          TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) sums[v] =
              wrapping_sum<V>(sums[v], excess[v], -1);
          Byte* const pixel = row.output + x * row.output_stride;
          if (weights.multipliers == nullptr) {
            store_block_sums<V>(pixel + c * sizeof(int), sums, channels);
          } else {
            store_bytes<V>(pixel + c, block.requantise(requantizer, sums), channels);
          }
        }
      });
}

template <class V>
void depthwise(const ByteWindows& row, const DepthwiseWeights& weights) {
  TANDEM_PRECONDITION(row.channels != 0 && row.tap_count % kWordBytes == 0);
  weights.has_weight_zero_points ? depthwise_any<V, true>(row, weights)
                                 : depthwise_any<V, false>(row, weights);
}

template <class V, size_t Stride, bool HasZeros>
void slide_columns(const ByteColumns& given, const DepthwiseWeights& weights) {
  using Words = Ints<V>[kWordBytes];
  const ByteColumns row = given;
  const Requantizer<V> requantizer(row.quant);
  const auto padding = __builtin_bit_cast(Ints<V>, Bytes<V>{} + row.padding);
  for_each_block<V>(row.channels, [&](size_t index, size_t c,
                                      size_t channels) __attribute__((always_inline)) {
    const DepthwiseBlock<V> block(weights, kColumnTaps * kWordBytes, index);
    Words taps[kColumnTaps];
    TANDEM_UNROLL for (size_t i = 0; i < kColumnTaps * kWordBytes; ++i)
        taps[i / kWordBytes][i % kWordBytes] = block.weights_at(i, 0);
    Words words;
    Words excess = {};  // The column times the weights' zero point, which is alike for each tap.
    const auto read = [&](size_t column) __attribute__((always_inline)) {
      if (column - row.pad < row.width) [[likely]] {
        load_words<V, kColumnTaps>(row.rows, (column - row.pad) * row.input_stride + c, channels,
                                   words);
      } else {
        TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) words[v] = padding;
      }
      if constexpr (HasZeros) {
        TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) excess[v] =
            V::dot(Ints<V>{}, words[v], block.weights_at(kColumnTaps * kWordBytes, v));
      }
    };
    const auto add = [&](Words& to, const Words& from, size_t tap) __attribute__((always_inline)) {
      TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) to[v] =
          V::dot(wrapping_sum<V>(from[v], excess[v], -1), words[v], taps[tap][v]);
    };
    // The sums of the windows that have had one, two and all three of their columns.
    Words one;
    Words two;
    Words whole;
    read(0);
    add(one, block.offsets, 0);
    if constexpr (Stride == 1) {
      read(1);
      add(two, one, 1);
      add(one, block.offsets, 0);
    }
    for (size_t x = 0; x < row.pixels; ++x) {
      if constexpr (Stride == 2) {
        read(2 * x + 1);
        add(two, one, 1);
      }
      read(Stride * x + 2);
      add(whole, two, 2);
      if constexpr (Stride == 1) add(two, one, 1);
      add(one, block.offsets, 0);
      store_bytes<V>(row.output + x * row.output_stride + c, block.requantise(requantizer, whole),
                     channels);
    }
  });
}

template <class V>
void depthwise_columns(const ByteColumns& row, const DepthwiseWeights& weights) {
  TANDEM_PRECONDITION((row.stride == 1 || row.stride == 2) && weights.multipliers != nullptr);
  if (weights.has_weight_zero_points)
    return (row.stride == 1 ? slide_columns<V, 1, true> : slide_columns<V, 2, true>)(row, weights);
  (row.stride == 1 ? slide_columns<V, 1, false> : slide_columns<V, 2, false>)(row, weights);
}

template <class V>
void average_bytes(const ByteWindows& row, int offset, float multiplier) {
  TANDEM_PRECONDITION(row.tap_count % kWordBytes == 0);
  const Requantizer<V> requantizer(row.quant);
  for_each_block<V>(row.channels, [&](size_t, size_t c, size_t channels) {
    for (size_t x = 0; x < row.pixels; ++x) {
      Ints<V> sums[kWordBytes] = {};
      for (size_t tap = 0; tap < row.tap_count; tap += kWordBytes) {
        Ints<V> words[kWordBytes];
        load_words<V>(row.taps + tap, x * row.step + c, channels, words);
        TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) sums[v] =
            V::dot(sums[v], words[v], Ints<V>{} + kFourOnes);
      }
      Floats<V> scaled[kWordBytes];
      TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) scaled[v] =
          to_floats<V>(wrapping_sum<V>(sums[v], Ints<V>{} + offset)) * multiplier;
      store_bytes<V>(row.output + x * row.output_stride + c, requantizer.interleaved(scaled),
                     channels);
    }
  });
}

template <class V>
void maximum_bytes(const ByteWindows& given) {
  TANDEM_PRECONDITION(given.tap_count % kWordBytes == 0);
  const ByteWindows row = given;
  for_each_block<V>(row.channels, [&](size_t, size_t c,
                                      size_t channels) __attribute__((always_inline)) {
    for (size_t x = 0; x < row.pixels; ++x) {
      Bytes<V> largest{};
      for (size_t tap = 0; tap < row.tap_count; tap += kWordBytes) {
        TANDEM_UNROLL for (size_t i = 0; i < kWordBytes; ++i) {
          const Bytes<V> bytes =
              load_bytes<V>(row.taps[tap + i] + x * row.step + c, channels) ^ row.quant.flip;
          largest = bytes > largest ? bytes : largest;
        }
      }
      store_bytes<V>(row.output + x * row.output_stride + c, largest ^ row.quant.flip, channels);
    }
  });
}

}  // namespace tandem::simd
