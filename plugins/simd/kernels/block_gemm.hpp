// Products with weights that are quantised by blocks. The weights are multiplied as unsigned
// numbers. Each block's zero point is taken off afterwards, times the sum of the block's inputs.
//
// V has the GCC vector types Ints, Words and Floats; kLanes; kNV and kMR, the vectors and rows of a
// register tile; kByteOffset, which it takes off 8-bit weights; fma; narrow, which stores a group's
// integers as bytes; multiply, which adds one step to a tile of sums in a form of its own; and
// finish, which makes those int32. As vector.hpp explains, every function here is a template over
// V.
#pragma once

#include <cstdint>

#include "simd/kernels/block_kernels.hpp"
#include "simd/kernels/byte_vector.hpp"

namespace tandem::simd {

/// How the weights lie. kUnpacked has a byte for each 4-bit weight.
enum class BlockForm { kNibbles, kUnpacked, kBytes };

template <class V>
inline constexpr size_t kBlockNR = V::kNV * V::kLanes;

template <class V>
TANDEM_INLINE Floats<V> splat(float x) {
  return x - Floats<V>{};
}

/// Touches no more than `count` floats.
template <class V>
TANDEM_INLINE Floats<V> load_columns(const float* source, size_t count) {
  if (count >= V::kLanes) [[likely]]
    return load_as<V, Floats<V>>(source);
  Floats<V> part{};
  __builtin_memcpy(&part, source, count * sizeof(float));
  return part;
}

template <class V>
TANDEM_INLINE Floats<V> load_table(const BlockTable& table, size_t block, size_t vector) {
  if (!table.is_short)
    return load_as<V, Floats<V>>(table.words + (block * V::kNV + vector) * V::kLanes);
  const auto pairs =
      load_as<V, typename V::Words>(table.words + (block * V::kNV + vector) / 2 * V::kLanes);
  return Floats<V>(vector % 2 == 0 ? pairs << 16 : pairs & 0xffff0000);
}

template <class V>
TANDEM_INLINE Floats<V> load_zeros(const BlockPanels& b, size_t block, size_t vector) {
  if (b.zeros.words == nullptr) return splat<V>(b.bits == 4 ? 8 : 128);
  return load_table<V>(b.zeros, block, vector);
}

template <class V>
TANDEM_INLINE size_t panel_words(const BlockPanels& b) {
  return b.blocks * b.block * b.bits / 32 * kBlockNR<V>;
}

/// Writes one row of a panel's results.
template <class V>
void store_block_row(const BlockGemmArgs& args, size_t row, size_t column, const void* sums) {
  for (size_t j = 0; j < V::kNV && column < args.n; ++j, column += V::kLanes) {
    const size_t count = args.n - column;
    float* output = args.output + row * args.output_stride + column;
    auto y = load_as<V, Floats<V>>(static_cast<const float*>(sums) + j * V::kLanes);
    if (args.bias != nullptr) y += load_columns<V>(args.bias + column, count);
    if (args.addend != nullptr)
      y += load_columns<V>(args.addend + row * args.addend_stride + column, count);
    if (args.multiplies_output) y *= load_columns<V>(output, count);
    if (count >= V::kLanes) [[likely]] {
      __builtin_memcpy(output, &y, sizeof y);
    } else {
      const Floats<V> part = y;
      __builtin_memcpy(output, &part, count * sizeof(float));
    }
  }
}

/// How far ahead a kernel asks for weights that it reads only once.
inline constexpr size_t kStreamAheadBytes = 2048;

template <class V>
TANDEM_INLINE void prefetch_address(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond the weights.
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// ---- With rounded inputs ----

template <class V, class Combine>
TANDEM_INLINE int fold_lanes(typename V::Ints x, Combine combine) {
  using Four [[gnu::vector_size(16)]] = int;
  Four four{x[0], x[1], x[2], x[3]};
  TANDEM_UNROLL for (size_t i = 4; i < V::kLanes; i += 4) four =
      combine(four, Four{x[i], x[i + 1], x[i + 2], x[i + 3]});
  four = combine(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return combine(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
}

template <class V>
TANDEM_INLINE void round_group(const float* x, RoundedGroup& group) {
  using Ints = typename V::Ints;
  constexpr size_t kVectors = kRoundedLength / V::kLanes;
  // As integers, magnitudes keep their order, and NaN is the largest. It then spoils the scale.
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  Ints peaks{};
  TANDEM_UNROLL for (size_t i = 0; i < kVectors; ++i) peaks =
      larger(peaks, load_as<V, Ints>(x + i * V::kLanes) & 0x7fffffff);
  const auto peak = __builtin_bit_cast(float, fold_lanes<V>(peaks, larger));
  constexpr float kLeastPeak = 1e-36F;
  const Floats<V> inverse = splat<V>(peak > kLeastPeak ? 127 / peak : 0);
  // Adding this leaves the nearest integer in a float's low bits.
  const Floats<V> shifter = splat<V>(0x1.8p23F);
  Ints numbers[kVectors];
  Ints sums{};
  TANDEM_UNROLL for (size_t i = 0; i < kVectors; ++i) {
    const Floats<V> shifted = V::fma(load_as<V, Floats<V>>(x + i * V::kLanes), inverse, shifter);
    numbers[i] = Ints(typename V::Words(shifted) << 24) >> 24;
    sums += numbers[i];
  }
  V::narrow(numbers, group.numbers);
  group.scale = peak * (1.F / 127);
  group.correction =
      group.scale *
      static_cast<float>(-8 * fold_lanes<V>(sums, [](auto a, auto b) { return a + b; }));
}

template <class V>
void round_tile(const Rows& rows, RoundedGroup* groups) {
  TANDEM_PRECONDITION(rows.count != 0 && rows.count <= V::kMR);
  for (size_t i = 0; i < rows.count; ++i) {
    const float* x = rows.input + i * rows.input_stride;
    RoundedGroup* group = groups + i;
    size_t k = 0;
    for (; k + kRoundedLength <= rows.length; k += kRoundedLength, group += rows.count)
      round_group<V>(x + k, *group);
    if (k == rows.length) continue;
    float last[kRoundedLength] = {};
    __builtin_memcpy(last, x + k, (rows.length - k) * sizeof(float));
    round_group<V>(last, *group);
  }
}

/// One panel as the tiles of a rounded product pass over it.
struct BlockPass {
  const unsigned* weights;
  size_t first_block;
  size_t column;
  std::uintptr_t ahead;  ///< What to prefetch next.
  size_t ahead_step;
};

/// The prefetches for each group of a tile.
template <class V, BlockForm Form>
inline constexpr size_t kGroupPrefetches =
    Form == BlockForm::kUnpacked ? 2 : kBlockNR<V> / (Form == BlockForm::kNibbles ? 4 : 2);

template <class V, BlockForm Form, size_t MR>
TANDEM_INLINE void multiply_group(typename V::Ints (&sums)[MR][V::kNV], const unsigned*& weights,
                                  const RoundedGroup* x) {
  using Ints = typename V::Ints;
  using Words = typename V::Words;
  TANDEM_UNROLL for (size_t k = 0; k < kRoundedLength; k += kBlockStep) {
    Ints low[V::kNV];
    Ints high[V::kNV];
    TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) {
      const auto words = load_as<V, Words>(weights + j * V::kLanes);
      if constexpr (Form == BlockForm::kNibbles) {
        low[j] = Ints(words & 0x0f0f0f0f);
        high[j] = Ints(words >> 4 & 0x0f0f0f0f);
      } else {
        constexpr unsigned kFlip = Form == BlockForm::kBytes ? V::kByteOffset * 0x01010101U : 0;
        low[j] = Ints(words ^ kFlip);
        high[j] = Ints(load_as<V, Words>(weights + kBlockNR<V> + j * V::kLanes) ^ kFlip);
      }
    }
    weights += (Form == BlockForm::kNibbles ? 1 : 2) * kBlockNR<V>;
    V::template multiply<Form != BlockForm::kBytes>(sums, low, high, x, k);
  }
  V::template finish<Form != BlockForm::kBytes>(sums);
}

template <class V, BlockForm Form, bool HasZeros, size_t MR>
void rounded_tile(size_t height, const BlockGemmArgs& args, size_t row, BlockPass& pass) {
  if constexpr (MR > 1) {
    if (height < MR) return rounded_tile<V, Form, HasZeros, MR - 1>(height, args, row, pass);
  }
  const size_t groups = (args.k + kRoundedLength - 1) / kRoundedLength;
  const size_t groups_in_block = args.b.block / kRoundedLength;
  const BlockTable scales{args.b.scales.words, true};
  const BlockTable zeros{args.b.zeros.words, true};
  constexpr float kOffset = Form == BlockForm::kBytes ? V::kByteOffset : 0;
  constexpr float kUsualZero = Form == BlockForm::kBytes ? 128 : 8;
  const unsigned* weights = pass.weights;
  std::uintptr_t ahead = pass.ahead;
  const size_t ahead_step = pass.ahead_step;
  size_t block = pass.first_block;
  size_t left_in_block = groups_in_block;
  Floats<V> totals[MR][V::kNV] = {};
  for (const RoundedGroup *x = args.rounded + row * groups, *end = x + MR * groups; x != end;
       x += MR) {
    TANDEM_UNROLL for (size_t i = 0; i < kGroupPrefetches<V, Form>; ++i, ahead += ahead_step)
        prefetch_address<V>(ahead);
    typename V::Ints sums[MR][V::kNV] = {};
    multiply_group<V, Form>(sums, weights, x);
    Floats<V> scale[V::kNV];
    Floats<V> offset[V::kNV];
    TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) {
      scale[j] = load_table<V>(scales, block, j);
      offset[j] =
          ((HasZeros ? load_table<V>(zeros, block, j) : splat<V>(kUsualZero)) - kOffset) * 0.125F;
    }
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) {
        const Floats<V> sum = V::fma(to_floats<V>(sums[i][j]), splat<V>(x[i].scale),
                                     offset[j] * splat<V>(x[i].correction));
        totals[i][j] = V::fma(sum, scale[j], totals[i][j]);
      }
    }
    if (--left_in_block != 0) continue;
    left_in_block = groups_in_block;
    ++block;
  }
  pass.ahead = ahead;
  TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
    Floats<V> results[V::kNV];
    TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) results[j] = totals[i][j];
    store_block_row<V>(args, row + i, pass.column, results);
  }
}

template <class V>
void unpack_nibbles(const unsigned* nibbles, size_t steps, float* bytes) {
  using Words = typename V::Words;
  for (size_t step = 0; step < steps; ++step, nibbles += kBlockNR<V>, bytes += 2 * kBlockNR<V>) {
    TANDEM_UNROLL for (size_t j = 0; j < kBlockNR<V>; j += V::kLanes) {
      const auto words = load_as<V, Words>(nibbles + j);
      const Words low = words & 0x0f0f0f0f;
      const Words high = words >> 4 & 0x0f0f0f0f;
      __builtin_memcpy(bytes + j, &low, sizeof low);
      __builtin_memcpy(bytes + kBlockNR<V> + j, &high, sizeof high);
    }
  }
}

template <class V, BlockForm Form>
void rounded_panels(const BlockGemmArgs& args) {
  constexpr size_t kMR = Form == BlockForm::kNibbles ? kMostRowsOnNibbles : V::kMR;
  const size_t groups = (args.k + kRoundedLength - 1) / kRoundedLength;
  const size_t words = panel_words<V>(args.b);
  const size_t tiles = (args.m + kMR - 1) / kMR;
  const size_t prefetches = tiles * groups * kGroupPrefetches<V, Form>;
  const auto tile = args.b.zeros.words != nullptr ? rounded_tile<V, Form, true, kMR>
                                                  : rounded_tile<V, Form, false, kMR>;
  BlockPass pass{.ahead_step = (words * sizeof(unsigned) + prefetches - 1) / prefetches};
  for (const unsigned* panel = args.b.weights; pass.column < args.n;
       panel += words, pass.column += kBlockNR<V>, pass.first_block += args.b.blocks) {
    pass.weights = panel;
    pass.ahead =
        reinterpret_cast<std::uintptr_t>(panel) +
        (tiles == 1 && Form != BlockForm::kUnpacked ? kStreamAheadBytes : words * sizeof(unsigned));
    if constexpr (Form == BlockForm::kUnpacked) {
      unpack_nibbles<V>(panel, groups * kRoundedLength / kBlockStep, args.scratch);
      pass.weights = reinterpret_cast<const unsigned*>(args.scratch);
    }
    for (size_t row = 0; row < args.m; row += kMR) tile(args.m - row, args, row, pass);
  }
}

template <class V>
void rounded_gemm(const BlockGemmArgs& args) {
  static_assert(V::kMR >= kMostRowsOnNibbles);
  const BlockPanels& b = args.b;
  TANDEM_PRECONDITION(args.m != 0 && args.k != 0 && args.k <= b.blocks * b.block);
  TANDEM_PRECONDITION(b.block % kRoundedLength == 0 && b.scales.is_short);
  TANDEM_PRECONDITION(b.zeros.words == nullptr || b.zeros.is_short);
  if (b.bits == 8) return rounded_panels<V, BlockForm::kBytes>(args);
  if (args.m <= kMostRowsOnNibbles) return rounded_panels<V, BlockForm::kNibbles>(args);
  rounded_panels<V, BlockForm::kUnpacked>(args);
}

// ---- In float32 ----

/// Which weight of a step lies in this field of a word, counted from the lowest bits.
template <class V, size_t Bits>
constexpr size_t weight_in_field(size_t field) {
  return Bits == 8 ? field : field / 2 + field % 2 * 4;
}

/// A weight is only masked, and not shifted down. Each place in half a word has a sum of its own,
/// which is scaled down at the end of the block.
template <class V, size_t Bits>
void gemv_panel(const BlockGemmArgs& args, size_t row, size_t panel) {
  constexpr size_t kPlaces = 16 / Bits;
  const BlockPanels& b = args.b;
  const unsigned* weights = b.weights + panel * panel_words<V>(b);
  const float* x = args.scratch;
  const float* x_sums = x + b.blocks * b.block;
  Floats<V> totals[V::kNV] = {};
  for (size_t block = 0; block < b.blocks; ++block) {
    Floats<V> sums[V::kNV][kPlaces] = {};
    for (const float* end = x + b.block; x != end; x += 2 * kPlaces, weights += kBlockNR<V>) {
      prefetch_address<V>(reinterpret_cast<std::uintptr_t>(weights) + kStreamAheadBytes);
      TANDEM_UNROLL for (size_t field = 0; field < 2 * kPlaces; ++field) {
        const size_t place = field % kPlaces;
        TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) {
          const auto half =
              load_as<V, typename V::Words>(weights + j * V::kLanes) >> (field < kPlaces ? 0 : 16);
          sums[j][place] = V::fma(to_floats<V>(Ints<V>(half & ((1U << Bits) - 1) << place * Bits)),
                                  splat<V>(x[weight_in_field<V, Bits>(field)]), sums[j][place]);
        }
      }
    }
    TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) {
      const size_t entry = panel * b.blocks + block;
      Floats<V> sum = sums[j][kPlaces - 1];
      TANDEM_UNROLL for (size_t i = 2; i <= kPlaces; ++i) sum =
          V::fma(sum, splat<V>(1.F / (1U << Bits)), sums[j][kPlaces - i]);
      sum = V::fma(load_zeros<V>(b, entry, j), splat<V>(-x_sums[block]), sum);
      totals[j] = V::fma(sum, load_table<V>(b.scales, entry, j), totals[j]);
    }
  }
  store_block_row<V>(args, row, panel * kBlockNR<V>, totals);
}

template <class V>
void block_gemv(const BlockGemmArgs& args) {
  const size_t padded = args.b.blocks * args.b.block;
  TANDEM_PRECONDITION(args.k <= padded && args.b.block % kBlockStep == 0);
  for (size_t row = 0; row < args.m; ++row) {
    float* x = args.scratch;
    __builtin_memcpy(x, args.a + row * args.a_stride, args.k * sizeof(float));
    __builtin_memset(x + args.k, 0, (padded - args.k) * sizeof(float));
    for (size_t block = 0; block < args.b.blocks; ++block) {
      using Four [[gnu::vector_size(16)]] = float;
      Four sums{};
      for (size_t k = 0; k < args.b.block; k += 4, x += 4) sums += load_as<V, Four>(x);
      args.scratch[padded + block] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for (size_t panel = 0; panel * kBlockNR<V> < args.n; ++panel)
      (args.b.bits == 4 ? gemv_panel<V, 4> : gemv_panel<V, 8>)(args, row, panel);
  }
}

template <class V, size_t Bits>
void dequantise_fields(const BlockPanels& b, size_t first, size_t count, float* panel) {
  constexpr size_t kFields = 32 / Bits;
  const unsigned* weights = b.weights + first / kFields * kBlockNR<V>;
  size_t block = first / b.block;
  for (size_t k = first; k < first + count;
       k += kFields, weights += kBlockNR<V>, panel += kFields * kBlockNR<V>) {
    if (k == (block + 1) * b.block) ++block;
    prefetch_address<V>(reinterpret_cast<std::uintptr_t>(weights) + kStreamAheadBytes);
    TANDEM_UNROLL for (size_t j = 0; j < V::kNV; ++j) {
      const auto words = load_as<V, typename V::Words>(weights + j * V::kLanes);
      const Floats<V> zero = load_zeros<V>(b, block, j);
      const Floats<V> scale = load_table<V>(b.scales, block, j);
      TANDEM_UNROLL for (size_t field = 0; field < kFields; ++field) {
        const Floats<V> real =
            (to_floats<V>(Ints<V>(words >> field * Bits & ((1U << Bits) - 1))) - zero) * scale;
        __builtin_memcpy(panel + weight_in_field<V, Bits>(field) * kBlockNR<V> + j * V::kLanes,
                         &real, sizeof real);
      }
    }
  }
}

template <class V>
void dequantise_panel(const BlockPanels& b, size_t first, size_t count, float* panel) {
  TANDEM_PRECONDITION(first % kBlockStep == 0 && count % kBlockStep == 0);
  TANDEM_PRECONDITION(first + count <= b.blocks * b.block && b.block % kBlockStep == 0);
  (b.bits == 4 ? dequantise_fields<V, 4> : dequantise_fields<V, 8>)(b, first, count, panel);
}

template <class V>
void store_panel(const BlockGemmArgs& args, size_t column, const float* sums) {
  for (size_t row = 0; row < args.m; ++row)
    store_block_row<V>(args, row, column, sums + row * kBlockNR<V>);
}

template <class V>
consteval BlockKernels make_block_kernels(double multiplications_per_ns) {
  static_assert(V::kNV % 2 == 0 && kBlockNR<V> <= kMaxNR);
  return {V::kLanes,     kBlockNR<V>,     V::kMR,        multiplications_per_ns,
          round_tile<V>, rounded_gemm<V>, block_gemv<V>, dequantise_panel<V>,
          store_panel<V>};
}

}  // namespace tandem::simd
