// Clamps and stores a tile of floats, with each store beside the arithmetic of a later vector.
#pragma once

#include <arm_neon.h>

#include "neon/issue.hpp"
#include "simd/kernels/vector.hpp"

namespace tandem::neon {

enum class Bounds { kNone, kLower, kBoth };

TANDEM_INLINE Bounds bounds_of(simd::Clamp clamp) {
  if (clamp.max != simd::kInfinity) return Bounds::kBoth;
  return clamp.min != -simd::kInfinity ? Bounds::kLower : Bounds::kNone;
}

template <Bounds Kind, std::size_t MR, std::size_t NV>
TANDEM_INLINE void store_within(float32x4_t (&tile)[MR][NV], float32x4_t bound, float* output,
                                std::size_t stride) {
  constexpr std::size_t kDelay = 4;
  TANDEM_UNROLL for (std::size_t v = 0; v < MR * NV + kDelay; ++v) {
    if (Kind == Bounds::kLower && v < MR * NV)
      asm volatile("fmax %0.4s, %1.4s, %0.4s" : "+w"(tile[v / NV][v % NV]) : "w"(bound));
    if (Kind == Bounds::kBoth && v < MR * NV)
      asm volatile("fmin %0.4s, %1.4s, %0.4s" : "+w"(tile[v / NV][v % NV]) : "w"(bound));
    if (v < kDelay) continue;
    const std::size_t column = (v - kDelay) % NV;
    vst1q_f32(output + 4 * column, tile[(v - kDelay) / NV][column]);
    if (column == NV - 1) advance(output, stride * sizeof(float));
  }
}

template <std::size_t MR, std::size_t NV>
TANDEM_INLINE void store_tile(float32x4_t (&tile)[MR][NV], Bounds bounds, const simd::Clamp& clamp,
                              float* output, std::size_t stride) {
  if (bounds == Bounds::kNone)
    return store_within<Bounds::kNone>(tile, float32x4_t{}, output, stride);
  const float32x4_t min = vld1q_dup_f32(&clamp.min);
  if (bounds == Bounds::kLower) return store_within<Bounds::kLower>(tile, min, output, stride);
  const float32x4_t max = vld1q_dup_f32(&clamp.max);
  TANDEM_UNROLL for (std::size_t v = 0; v < MR * NV; ++v) asm volatile(
      "fmax %0.4s, %1.4s, %0.4s" : "+w"(tile[v / NV][v % NV]) : "w"(min));
  store_within<Bounds::kBoth>(tile, max, output, stride);
}

}  // namespace tandem::neon
