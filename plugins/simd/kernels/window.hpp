// Depthwise convolution and pooling: a window slides along a row, with channels across the lanes.
#pragma once

#include <utility>

#include "simd/kernels/math.hpp"
#include "simd/kernels/summation.hpp"

namespace tandem::simd {

/// Outputs that share their loads. Seven divides the widths that a 224-pixel image shrinks to.
inline constexpr size_t kWindowBlock = 7;

template <class V, Reduction Kind>
TANDEM_INLINE Floats<V> neutral() {
  return V::broadcast(Kind == Reduction::kMax ? -kInfinity : 0);
}

template <class V, Reduction Kind>
TANDEM_INLINE Floats<V> reduce(Floats<V> total, Floats<V> x, Floats<V> weight) {
  if constexpr (Kind == Reduction::kWeightedSum) return V::fma(x, weight, total);
  if constexpr (Kind == Reduction::kMean) return total + x;
  return greater<V>(x, total);
}

template <class V, Reduction Kind>
TANDEM_INLINE Floats<V> finish_window(const WindowRow& row, size_t x, Floats<V> total,
                                      Floats<V> bias) {
  if constexpr (Kind == Reduction::kMean) {
    total = V::fma(total, V::broadcast(row.row_scale * row.column_scales[x]), bias);
  }
  return clamp<V>(total, row.clamp.min, row.clamp.max);
}

template <class V, size_t Group, size_t... Lanes>
TANDEM_INLINE Floats<V> rotated_in_groups(Floats<V> x, std::index_sequence<Lanes...> /*lanes*/) {
  return __builtin_shufflevector(x, x,
                                 ((Lanes - Lanes % Group + (Lanes + 1) % Group) % V::kLanes)...);
}

template <class V, size_t N>
TANDEM_INLINE void rotate_in_groups(Floats<V> (&totals)[N], size_t group) {
  constexpr std::make_index_sequence<V::kLanes> kLanes;
  TANDEM_UNROLL for (size_t i = 0; i < N; ++i) {
    totals[i] = group == 8   ? rotated_in_groups<V, 8>(totals[i], kLanes)
                : group == 4 ? rotated_in_groups<V, 4>(totals[i], kLanes)
                             : rotated_in_groups<V, 2>(totals[i], kLanes);
  }
}

/// Any window, an output at a time, `Width` vectors of channels from `c` on. A long sum goes in
/// blocks.
template <class V, Reduction Kind, bool IsLongSum, size_t Width>
TANDEM_INLINE void reduce_window(const WindowRow& row, size_t x, size_t c, size_t lanes) {
  Floats<V> bias[Width];
  Floats<V> totals[Width];
  TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
    bias[j] =
        row.bias != nullptr ? load_up_to<V>(row.bias + c + j * V::kLanes, lanes) : Floats<V>{};
    totals[j] = Kind == Reduction::kWeightedSum ? bias[j] : neutral<V, Kind>();
  }
  [[maybe_unused]] WideSum<V> blocks[Width];
  [[maybe_unused]] size_t terms = 0;
  for (size_t pass = 0; pass < row.group; ++pass) {
    if (Kind == Reduction::kWeightedSum && row.group != 1) rotate_in_groups<V>(totals, row.group);
    for (size_t y = 0; y < row.rows; ++y) {
      for (size_t tap = 0; tap < row.taps; ++tap) {
        // A column in the left padding wraps around to a large number.
        const size_t column = x * row.stride + tap * row.dilation - row.pad;
        if (column >= row.width) continue;
        const float* input = row.input + y * row.row_stride + column * row.pixel_stride + c;
        TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
          Floats<V> weight{};
          if constexpr (Kind == Reduction::kWeightedSum) {
            weight = load_up_to<V>(row.weights + pass * row.pass_stride +
                                       (y * row.taps + tap) * row.weight_stride + c + j * V::kLanes,
                                   lanes);
          }
          totals[j] =
              reduce<V, Kind>(totals[j], load_up_to<V>(input + j * V::kLanes, lanes), weight);
        }
        if (IsLongSum && ++terms % kSumBlock == 0) {
          TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
            blocks[j].add(totals[j]);
            totals[j] = Floats<V>{};
          }
        }
      }
    }
  }
  TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
    if constexpr (IsLongSum) totals[j] += blocks[j].rounded();
    store_up_to<V>(row.output + x * row.output_stride + c + j * V::kLanes,
                   finish_window<V, Kind>(row, x, totals[j], bias[j]), lanes);
  }
}

template <class V, Reduction Kind, bool IsLongSum = false>
void window_any(const WindowRow& given) {
  constexpr size_t kWidth = 4;
  const WindowRow row = given;  // Stores cannot alias a local copy.
  for (size_t x = 0; x < row.output_width; ++x) {
    size_t c = 0;
    for (; c + kWidth * V::kLanes <= row.channels; c += kWidth * V::kLanes) {
      reduce_window<V, Kind, IsLongSum, kWidth>(row, x, c, V::kLanes);
    }
    for (; c < row.channels; c += V::kLanes) {
      reduce_window<V, Kind, IsLongSum, 1>(row, x, c, row.channels - c);
    }
  }
}

/// Adds one row of the windows of a block of outputs. They start at the column `start`, which wraps
/// around in the left padding, and is `offset` floats into the input.
template <class V, Reduction Kind, size_t Taps, size_t Stride>
TANDEM_INLINE void reduce_block_row(const WindowRow& row, Floats<V> (&totals)[kWindowBlock],
                                    size_t start, size_t offset, size_t weight_offset) {
  constexpr size_t kLastStart = (kWindowBlock - 1) * Stride;
  Floats<V> weights[Taps] = {};
  if constexpr (Kind == Reduction::kWeightedSum) {
    TANDEM_UNROLL for (size_t tap = 0; tap < Taps; ++tap) {
      weights[tap] = V::load(row.weights + (weight_offset + tap * row.weight_stride));
    }
  }
  TANDEM_UNROLL for (size_t j = 0; j < kLastStart + Taps; ++j, offset += row.pixel_stride) {
    // Every window touches the image, so only the outer columns can be padding.
    if ((j < Taps - 1 || j > kLastStart) && start + j >= row.width) continue;
    Floats<V> input = V::load(row.input + offset);
    V::keep_in_register(input);
    TANDEM_UNROLL for (size_t i = 0; i < kWindowBlock; ++i) {
      if (j < i * Stride || j >= i * Stride + Taps) continue;
      totals[i] = reduce<V, Kind>(totals[i], input, weights[j - i * Stride]);
    }
  }
}

/// The same for any taps, stride and dilation. The outputs share only their weights.
template <class V, Reduction Kind>
TANDEM_INLINE void reduce_any_block_row(const WindowRow& row, Floats<V> (&totals)[kWindowBlock],
                                        size_t start, size_t offset, size_t weight_offset) {
  const size_t step = row.stride * row.pixel_stride;
  for (size_t tap = 0; tap < row.taps;
       ++tap, start += row.dilation, offset += row.dilation * row.pixel_stride) {
    Floats<V> weight{};
    if constexpr (Kind == Reduction::kWeightedSum)
      weight = V::load(row.weights + (weight_offset + tap * row.weight_stride));
    const auto add = [&](bool is_inside) __attribute__((always_inline)) {
      TANDEM_UNROLL for (size_t i = 0; i < kWindowBlock; ++i) {
        if (is_inside || start + i * row.stride < row.width)
          totals[i] = reduce<V, Kind>(totals[i], V::load(row.input + (offset + i * step)), weight);
      }
    };
    if (start < row.width && start + (kWindowBlock - 1) * row.stride < row.width) {
      add(true);
    } else {
      add(false);
    }
  }
}

/// One vector of channels for a block of outputs from `x` on. `Taps` is 0 for any window.
template <class V, Reduction Kind, size_t Taps, size_t Stride, bool IsGrouped>
TANDEM_INLINE void reduce_block(const WindowRow& row, size_t x, size_t c) {
  const size_t start = x * row.stride - row.pad;
  const Floats<V> bias = row.bias != nullptr ? V::load(row.bias + c) : Floats<V>{};
  Floats<V> totals[kWindowBlock];
  TANDEM_UNROLL for (size_t i = 0; i < kWindowBlock; ++i) {
    totals[i] = Kind == Reduction::kWeightedSum ? bias : neutral<V, Kind>();
  }
  for (size_t pass = 0; pass < (IsGrouped ? row.group : 1); ++pass) {
    if constexpr (IsGrouped) rotate_in_groups<V>(totals, row.group);
    for (size_t y = 0; y < row.rows; ++y) {
      const size_t offset = y * row.row_stride + start * row.pixel_stride + c;
      const size_t weights =
          pass * row.pass_stride + y * (Taps == 0 ? row.taps : Taps) * row.weight_stride + c;
      if constexpr (Taps == 0) {
        reduce_any_block_row<V, Kind>(row, totals, start, offset, weights);
      } else {
        reduce_block_row<V, Kind, Taps, Stride>(row, totals, start, offset, weights);
      }
    }
  }
  float* output = row.output + x * row.output_stride + c;
  TANDEM_UNROLL for (size_t i = 0; i < kWindowBlock; ++i) {
    V::store(output + i * row.output_stride, finish_window<V, Kind>(row, x + i, totals[i], bias));
  }
}

/// The last block and the last vector overlap those before them, so there are no tails.
template <class V, Reduction Kind, size_t Taps, size_t Stride, bool IsGrouped = false>
void window_blocks(const WindowRow& given) {
  const WindowRow row = given;
  const size_t last_x = row.output_width - kWindowBlock;
  const size_t last_c = row.channels - V::kLanes;
  for (size_t x = 0; x < row.output_width; x += kWindowBlock) {
    for (size_t c = 0; c < row.channels; c += V::kLanes) {
      reduce_block<V, Kind, Taps, Stride, IsGrouped>(row, x < last_x ? x : last_x,
                                                     c < last_c ? c : last_c);
    }
  }
}

template <class V, Reduction Kind>
void window_row_with(const WindowRow& row) {
  if constexpr (Kind == Reduction::kMean) {
    if (row.rows * row.taps > kSumBlock) return window_any<V, Kind, true>(row);
  }
  const bool in_blocks = row.output_width >= kWindowBlock && row.channels >= V::kLanes;
  const bool shares_loads = in_blocks && row.dilation == 1 && row.pad < row.taps &&
                            (row.output_width - 1) * row.stride < row.width + row.pad;
  const auto is = [&](size_t taps, size_t stride) {
    return shares_loads && row.taps == taps && row.stride == stride;
  };
  if constexpr (Kind == Reduction::kWeightedSum) {
    if (row.group != 1) {
      if (is(3, 1)) return window_blocks<V, Kind, 3, 1, true>(row);
      return is(3, 2) ? window_blocks<V, Kind, 3, 2, true>(row) : window_any<V, Kind>(row);
    }
    if (is(5, 1)) return window_blocks<V, Kind, 5, 1>(row);
    if (is(5, 2)) return window_blocks<V, Kind, 5, 2>(row);
    if (is(7, 1)) return window_blocks<V, Kind, 7, 1>(row);
    if (!in_blocks && row.rows * row.taps > kSumBlock) return window_any<V, Kind, true>(row);
  } else {
    if (is(2, 2)) return window_blocks<V, Kind, 2, 2>(row);
  }
  if (is(3, 1)) return window_blocks<V, Kind, 3, 1>(row);
  if (is(3, 2)) return window_blocks<V, Kind, 3, 2>(row);
  in_blocks ? window_blocks<V, Kind, 0, 0>(row) : window_any<V, Kind>(row);
}

template <class V>
void window_row(const WindowRow& row) {
  TANDEM_PRECONDITION(row.channels != 0 && row.output_width != 0 && row.taps != 0);
  TANDEM_PRECONDITION(row.reduction != Reduction::kMean || row.column_scales != nullptr);
  TANDEM_PRECONDITION(row.group != 0 && V::kLanes % row.group == 0 &&
                      row.channels % row.group == 0);
  switch (row.reduction) {
    case Reduction::kWeightedSum: return window_row_with<V, Reduction::kWeightedSum>(row);
    case Reduction::kMean: return window_row_with<V, Reduction::kMean>(row);
    case Reduction::kMax: return window_row_with<V, Reduction::kMax>(row);
  }
}

}  // namespace tandem::simd
