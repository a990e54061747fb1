// Requantises a whole tile of sums, one stage at a time, so that no instruction waits for the one
// before it. The results are those of simd::Requantizer.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#include "neon/issue.hpp"
#include "simd/kernels/byte_vector.hpp"

namespace tandem::neon {

/// V only keeps the code of one instruction set apart from the others'.
template <class V, Issue Core>
class TileRequantiser {
 public:
  /// It works in signed bytes.
  TANDEM_INLINE explicit TileRequantiser(const simd::QuantParams& quant)
      : zero_(quant.zero_point + INT8_MIN),
        min_(static_cast<std::int8_t>(quant.min + INT8_MIN)),
        max_(static_cast<std::int8_t>(quant.max + INT8_MIN)),
        flip_(static_cast<std::int8_t>(quant.flip ^ simd::kSignFlip)),
        only_saturates_(min_ == INT8_MIN && max_ == INT8_MAX && flip_ == 0) {}

  /// Each row's bytes end up in its first vector. Intrinsics would not keep to the registers.
  template <size_t MR, size_t NV>
  TANDEM_INLINE void store(int32x4_t (&sums)[MR][NV], const float* multipliers, simd::Byte* output,
                           size_t stride) const {
    float32x4_t factors[NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) factors[j] = vld1q_f32(multipliers + 4 * j);
    // Applies instructions to every so many vectors of each row.
#define TANDEM_STAGE(every, instructions, ...)                                                     \
  TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {                                                  \
    TANDEM_UNROLL for (size_t j = 0; j < NV;                                                       \
                       j += (every)) asm volatile(instructions : "+&w"(sums[i][j]) : __VA_ARGS__); \
  }
    if constexpr (Core == Issue::kOutOfOrder) {
      // Such a core converts at a quarter of the rate at which it adds. To add this rounds, and
      // leaves bits that grow with the number.
      constexpr float kShift = 0x1.8p23F;
      const float32x4_t shift = vdupq_n_f32(kShift);
      const int32x4_t base = vdupq_n_s32(__builtin_bit_cast(int, kShift) - zero_);
      TANDEM_STAGE(1,
                   "scvtf %0.4s, %0.4s; fmul %0.4s, %0.4s, %1.4s; fadd %0.4s, %0.4s, %2.4s;"
                   "sqsub %0.4s, %0.4s, %3.4s",
                   "w"(factors[j]), "w"(shift), "w"(base))
    } else {
      TANDEM_STAGE(1, "scvtf %0.4s, %0.4s")
      TANDEM_STAGE(1, "fmul %0.4s, %0.4s, %1.4s", "w"(factors[j]))
      TANDEM_STAGE(1, "fcvtns %0.4s, %0.4s")
    }
    TANDEM_STAGE(2, "sqxtn %0.4h, %0.4s")
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      TANDEM_UNROLL for (size_t j = 1; j < NV; j += 2) asm volatile(
          "sqxtn2 %0.8h, %1.4s" : "+w"(sums[i][j - 1]) : "w"(sums[i][j]));
    }
    if constexpr (Core != Issue::kOutOfOrder) {
      const int16x8_t zero = vdupq_n_s16(static_cast<std::int16_t>(zero_));
      TANDEM_STAGE(2, "sqadd %0.8h, %0.8h, %1.8h", "w"(zero))
    }
    TANDEM_STAGE(NV, "sqxtn %0.8b, %0.8h")
    if constexpr (NV > 2) TANDEM_STAGE(NV, "sqxtn2 %0.16b, %1.8h", "w"(sums[i][2]))
    if (!only_saturates_) {
      const int8x16_t bytes[] = {vdupq_n_s8(min_), vdupq_n_s8(max_), vdupq_n_s8(flip_)};
      TANDEM_STAGE(NV, "smax %0.16b, %0.16b, %1.16b", "w"(bytes[0]))
      TANDEM_STAGE(NV, "smin %0.16b, %0.16b, %1.16b", "w"(bytes[1]))
      TANDEM_STAGE(NV, "eor %0.16b, %0.16b, %1.16b", "w"(bytes[2]))
    }
#undef TANDEM_STAGE
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i, output += stride) {
      const int32x4_t row = sums[i][0];
      if constexpr (NV == 4) {
        __builtin_memcpy(output, &row, sizeof row);
      } else {
        const int32x2_t low = vget_low_s32(row);
        const int third = row[2];
        __builtin_memcpy(output, &low, sizeof low);
        if (NV == 3) __builtin_memcpy(output + sizeof low, &third, sizeof third);
      }
    }
  }

 private:
  int zero_;
  std::int8_t min_;
  std::int8_t max_;
  std::int8_t flip_;
  bool only_saturates_;
};

}  // namespace tandem::neon
