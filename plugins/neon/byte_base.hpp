// What the NEON vector types for 8-bit kernels have in common.
#pragma once

#include <arm_neon.h>

#include "simd/kernels/byte_table.hpp"

namespace tandem::neon {

using simd::Byte;
using std::size_t;

template <class V>
struct ByteBase : simd::WithoutMasks<V> {
  using Ints = int32x4_t;
  using Floats = float32x4_t;
  using Bytes = uint8x16_t;
  static constexpr size_t kLanes = 4;
  static constexpr Byte kNativeFlip = simd::kSignFlip;

  TANDEM_INLINE static int8x16_t as_bytes(Ints words) { return vreinterpretq_s8_s32(words); }
  static Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  static Ints round(Floats x) { return vcvtnq_s32_f32(x); }
  static Ints widen(const void* source, Byte flip) {
    const uint8x8_t bytes = vreinterpret_u8_s32(vdup_n_s32(simd::load_as<V, int>(source))) ^ flip;
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
  }
  static Bytes straighten(Bytes x) { return x; }
  TANDEM_INLINE static void interleave(const Bytes (&x)[4], Ints (&words)[4]) {
    const uint8x16x2_t first = vzipq_u8(x[0], x[1]);
    const uint8x16x2_t second = vzipq_u8(x[2], x[3]);
    TANDEM_UNROLL for (size_t i = 0; i < 2; ++i) {
      const uint16x8x2_t all =
          vzipq_u16(vreinterpretq_u16_u8(first.val[i]), vreinterpretq_u16_u8(second.val[i]));
      words[2 * i] = vreinterpretq_s32_u16(all.val[0]);
      words[2 * i + 1] = vreinterpretq_s32_u16(all.val[1]);
    }
  }
  TANDEM_INLINE static Bytes narrow(const Ints (&q)[4], Ints zero) {
    const int16x8_t low =
        vqaddq_s16(vqmovn_high_s32(vqmovn_s32(q[0]), q[1]), vreinterpretq_s16_s32(zero));
    const int16x8_t high =
        vqaddq_s16(vqmovn_high_s32(vqmovn_s32(q[2]), q[3]), vreinterpretq_s16_s32(zero));
    return vqmovun_high_s16(vqmovun_s16(low), high);
  }
};

}  // namespace tandem::neon
