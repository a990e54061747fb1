// What the x86 vector types for 8-bit kernels have in common.
#pragma once

#include "simd/kernels/byte_table.hpp"

namespace tandem::x86 {

/// IntegerKernels::look_up, for AVX2 and every set above it.
void look_up_by_shuffles(const simd::Byte* table, const simd::Byte* input, simd::Byte* output,
                         std::size_t length);

template <class V>
struct ByteBase {
  static constexpr simd::Byte kNativeFlip = 0;

  /// The instruction that multiplies bytes saturates its sums of two, so even and odd bytes are
  /// widened and multiplied apart. The compiler shares the widening across a tile.
  template <class Ints>
  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    using Signed = typename V::Shorts;
    using Unsigned = typename V::UnsignedShorts;
    const auto xs = __builtin_bit_cast(Unsigned, x);
    const auto even_w = __builtin_bit_cast(Signed, __builtin_bit_cast(Unsigned, w) << 8) >> 8;
    const auto odd_w = __builtin_bit_cast(Signed, w) >> 8;
    sums = simd::wrapping_sum<V>(sums, V::multiply_pairs(xs & 0xff, even_w));
    sums = simd::wrapping_sum<V>(sums, V::multiply_pairs(xs >> 8, odd_w));
    asm("" : "+v"(sums));  // Or the additions are regrouped, and the tile spills.
    return sums;
  }

  template <class... Arguments>
  TANDEM_INLINE static void accumulate(Arguments&&... arguments) {
    simd::accumulate_words<V>(arguments...);
  }
};

}  // namespace tandem::x86
