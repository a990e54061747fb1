// Depthwise convolutions of 3x3 taps in 8 bits. Eight channels of seven outputs stay in registers
// while the columns under them pass.
//
// V has a type Column for three rows of eight channels; begin_column(rows) and end_column, the two
// stages that make one of pixels; column_of_weights(words); and add_column(sums, pixels, weights,
// part), for each of kColumnParts.
#pragma once

#include "neon/requantiser.hpp"
#include "simd/kernels/byte_windows.hpp"
#include "simd/kernels/window.hpp"

namespace tandem::neon {

/// `first` is the first column, which wraps around in the left padding.
template <class V, size_t Stride>
TANDEM_INLINE void add_columns(int32x4_t (&sums)[simd::kWindowBlock][2],
                               const simd::ByteColumns& row, size_t first, size_t c,
                               const typename V::Column (&weights)[simd::kColumnTaps],
                               const simd::Byte* padding) {
  constexpr size_t kTaps = simd::kColumnTaps;
  constexpr size_t kColumns = (simd::kWindowBlock - 1) * Stride + kTaps;
  int8x8_t loaded[kColumns][kTaps];
  typename V::Column columns[kColumns];
  size_t offset = first * row.input_stride + c;
  // Each turn takes three columns one stage further. Indices before the first wrap around.
  TANDEM_UNROLL for (size_t turn = 0; turn < kColumns + 2; ++turn) {
    const bool is_padding = (turn == 0 || turn == kColumns - 1) && first + turn >= row.width;
    if (turn - 1 < kColumns) columns[turn - 1] = V::begin_column(loaded[turn - 1]);
    TANDEM_UNROLL for (size_t i = 0; i < kTaps * kTaps; ++i) {
      const size_t part = i / kTaps;
      const size_t tap = i % kTaps;
      if (part == 0 && turn < kColumns) {
        const simd::Byte* source = is_padding ? padding : row.rows[tap] + offset;
        loaded[turn][tap] = pinned(vreinterpret_s8_u8(vld1_u8(source)));
      }
      const size_t start = turn - 2 - tap;
      if (part < V::kColumnParts && start % Stride == 0 && start / Stride < simd::kWindowBlock)
        V::add_column(sums[start / Stride], columns[turn - 2], weights[tap], part);
      if (i == kTaps && turn + 1 < kColumns) advance(offset, row.input_stride);
      if (i == 2 && turn - 1 < kColumns) V::end_column(columns[turn - 1]);
    }
  }
}

template <class V, Issue Core, size_t Stride>
void convolve_columns(const simd::ByteColumns& given, const simd::DepthwiseWeights& weights) {
  constexpr size_t kOutputs = simd::kWindowBlock;
  constexpr size_t kBlock = simd::kBlockBytes<V>;
  const simd::ByteColumns row = given;  // Stores cannot alias a local copy.
  const TileRequantiser<V, Core> requantiser(row.quant);
  simd::Byte padding[kBlock / 2];
  __builtin_memset(padding, row.padding, sizeof padding);
  const size_t last_c = row.channels - kBlock;
  const size_t last_x = row.pixels - kOutputs;
  // `lane` counts through the packed blocks, of which the last overlaps the one before it.
  for (size_t lane = 0; lane - lane % kBlock < row.channels; lane += kBlock / 2) {
    const size_t start = lane - lane % kBlock;
    const size_t c = (start < last_c ? start : last_c) + lane % kBlock;
    const int* packed = weights.packed + start * (1 + simd::kColumnTaps) + lane % kBlock;
    int32x4_t offsets[2];
    TANDEM_UNROLL for (size_t j = 0; j < 2; ++j) {
      offsets[j] = vld1q_s32(packed + 4 * j);
      if (weights.bias != nullptr)
        offsets[j] = simd::wrapping_sum<V>(offsets[j], vld1q_s32(weights.bias + lane + 4 * j));
    }
    typename V::Column taps[simd::kColumnTaps];
    TANDEM_UNROLL for (size_t tap = 0; tap < simd::kColumnTaps; ++tap) taps[tap] =
        V::column_of_weights(packed + (1 + tap) * kBlock);
    const float* const multipliers = weights.multipliers + lane;
    for (size_t next = 0; next < row.pixels; next += kOutputs) {
      const size_t x = next < last_x ? next : last_x;
      int32x4_t sums[kOutputs][2];
      TANDEM_UNROLL for (size_t v = 0; v < 2 * kOutputs; ++v) sums[v / 2][v % 2] =
          pinned(offsets[v % 2]);
      add_columns<V, Stride>(sums, row, x * Stride - row.pad, c, taps, padding);
      requantiser.store(sums, multipliers, row.output + x * row.output_stride + c,
                        row.output_stride);
    }
  }
}

/// `InOrder` is the kind of in-order core that has V's instructions.
template <class V, Issue InOrder>
void scheduled_depthwise(const simd::ByteColumns& row, const simd::DepthwiseWeights& weights) {
  TANDEM_PRECONDITION((row.stride == 1 || row.stride == 2) && weights.multipliers != nullptr);
  if (weights.has_weight_zero_points || row.channels < simd::kBlockBytes<V> ||
      row.pixels < simd::kWindowBlock || row.pad > 1 ||
      (row.pixels - 1) * row.stride + simd::kColumnTaps > row.pad + row.width + 1)
    return simd::depthwise_columns<V>(row, weights);
  constexpr Issue kOther = Issue::kOutOfOrder;
  if (issue_of_this_core() == kOther)
    return (row.stride == 1 ? convolve_columns<V, kOther, 1>
                            : convolve_columns<V, kOther, 2>)(row, weights);
  (row.stride == 1 ? convolve_columns<V, InOrder, 1> : convolve_columns<V, InOrder, 2>)(row,
                                                                                        weights);
}

}  // namespace tandem::neon
