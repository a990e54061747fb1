// What the x86 vector types for weights by blocks have in common.
#pragma once

#include "simd/kernels/block_gemm.hpp"

namespace tandem::x86 {

/// V has dot<IsSmall>(sums, weights, inputs), where small weights have 4 bits.
template <class V>
struct BlockBase {
  static constexpr size_t kNV = 2;

  template <bool IsSmall, class Ints, size_t MR>
  TANDEM_INLINE static void multiply(Ints (&sums)[MR][kNV], const Ints (&low)[kNV],
                                     const Ints (&high)[kNV], const simd::RoundedGroup* x,
                                     size_t k) {
    TANDEM_UNROLL for (size_t half = 0; half < 2; ++half) {
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
        const Ints inputs = Ints{} + simd::load_as<V, int>(x[i].numbers + k + 4 * half);
        TANDEM_UNROLL for (size_t j = 0; j < kNV; ++j) {
          sums[i][j] = V::template dot<IsSmall>(sums[i][j], half == 0 ? low[j] : high[j], inputs);
          // Or the additions are regrouped, and the tile spills.
          asm volatile("" : "+v"(sums[i][j]));
        }
      }
    }
  }

  template <bool IsSmall, class Sums>
  TANDEM_INLINE static void finish(Sums& /*sums*/) {}
};

}  // namespace tandem::x86
