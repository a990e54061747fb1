// What the NEON vector types for weights by blocks have in common.
#pragma once

#include <arm_neon.h>

#include "simd/kernels/block_gemm.hpp"

namespace tandem::neon {

using std::size_t;

template <class V>
struct BlockBase {
  using Ints = int32x4_t;
  using Words = uint32x4_t;
  using Floats = float32x4_t;
  static constexpr size_t kLanes = 4;
  static constexpr unsigned kByteOffset = 128;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static int8x16_t signed_bytes(Ints x) { return vreinterpretq_s8_s32(x); }
  TANDEM_INLINE static void narrow(const Ints (&x)[8], signed char* bytes) {
    const auto even = [](int8x16_t a, int8x16_t b) { return vuzp1q_s8(a, b); };
    for (size_t i = 0; i < 8; i += 4) {
      vst1q_s8(bytes + i * kLanes, even(even(signed_bytes(x[i]), signed_bytes(x[i + 1])),
                                        even(signed_bytes(x[i + 2]), signed_bytes(x[i + 3]))));
    }
  }

  /// V has dot(sums, low weights, high weights, eight inputs).
  template <bool IsSmall, size_t MR, size_t NV>
  TANDEM_INLINE static void multiply(Ints (&sums)[MR][NV], const Ints (&low)[NV],
                                     const Ints (&high)[NV], const simd::RoundedGroup* x,
                                     size_t k) {
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      const int8x8_t inputs = vld1_s8(x[i].numbers + k);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] =
          V::dot(sums[i][j], signed_bytes(low[j]), signed_bytes(high[j]), inputs);
    }
  }

  template <bool IsSmall, class Sums>
  TANDEM_INLINE static void finish(Sums& /*sums*/) {}
};

}  // namespace tandem::neon
