// The NEON vector type, for float32 and for 16 bits.
#pragma once

#include <arm_neon.h>

#include "neon/issue.hpp"
#include "simd/kernels/table.hpp"

namespace tandem::neon {

using std::size_t;

template <class V>
struct NeonBase {
  using Floats = float32x4_t;
  using Bits = uint32x4_t;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kMR[] = {8, 8, 6, 5};
  static constexpr bool kMinMaxKeepNan = true;

  static Floats load(const float* source) { return vld1q_f32(source); }
  static void store(float* destination, Floats x) { vst1q_f32(destination, x); }
  static Floats load_first(const float* source, size_t count) {
    return simd::load_lanes<V>(source, count);
  }
  static void store_first(float* destination, Floats x, size_t count) {
    simd::store_lanes<V>(destination, x, count);
  }
  static Floats load_float16(const void* source) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(static_cast<const std::uint8_t*>(source))));
  }
  static Bits load_shorts(const void* source) {
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(static_cast<const std::uint8_t*>(source))));
  }
  static Floats broadcast(float x) { return vdupq_n_f32(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats sqrt(Floats x) { return vsqrtq_f32(x); }
  static Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  template <int Lane>
  TANDEM_INLINE static Floats fma_lane(Floats sums, Floats a, Floats b) {
    return vfmaq_laneq_f32(sums, a, b, Lane);
  }
  /// Stops the compiler from moving a sum between registers, or loading a value twice.
  TANDEM_INLINE static void keep_in_register(Floats& value) { asm("" : "+w"(value)); }

  /// Each vector of weights is loaded one step before its use, so an in-order core never waits.
  template <int Lane, size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate_lane(Floats (&sums)[MR][NV], const Floats (&x)[MR],
                                            const float* panel, Floats& next) {
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
      const Floats weights = next;
      const size_t following = Lane * NV + j + 1;
      if (following < kLanes * NV) next = load(panel + following * kLanes);
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
        sums[i][j] = V::template fma_lane<Lane>(sums[i][j], weights, x[i]);
        keep_in_register(sums[i][j]);
      }
    }
  }

  /// One load brings four elements of a row of A, and each is multiplied straight from its lane.
  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Floats (&sums)[MR][NV], const float* const (&a_rows)[MR],
                                       size_t k, size_t end, const float*& panel,
                                       simd::Prefetcher& ahead) {
    const size_t whole = end - (end - k) % kLanes;
    const float* const panel_end = panel + (whole - k) * NV * kLanes;
    for (; panel != panel_end; k += kLanes, panel += kLanes * NV * kLanes) {
      Floats next = load(panel);
      Floats x[MR];
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) x[i] = load(a_rows[i] + k);
      simd::prefetch<V>(ahead, kLanes);
      accumulate_lane<0>(sums, x, panel, next);
      accumulate_lane<1>(sums, x, panel, next);
      accumulate_lane<2>(sums, x, panel, next);
      accumulate_lane<3>(sums, x, panel, next);
    }
    simd::accumulate_by_broadcast<V>(sums, a_rows, whole, end, panel, ahead);
  }
};

/// `convert` makes four 16-bit numbers of four floats.
template <class V, class Convert>
void narrow_rows(const simd::Rows& rows, Convert convert) {
  constexpr size_t kVectors = 8;
  const bool are_adjacent =
      rows.input_stride == rows.length && 2 * rows.output_stride == rows.length;
  const size_t length = rows.length * (are_adjacent ? rows.count : 1);
  for (size_t i = 0; i < (are_adjacent ? 1 : rows.count); ++i) {
    const float* input = rows.input + i * rows.input_stride;
    float* output = rows.output + i * rows.output_stride;
    size_t j = 0;
    for (; j + 4 * kVectors <= length;
         j += 4 * kVectors, input += 4 * kVectors, output += 2 * kVectors) {
      float32x4_t floats[kVectors];
      float32x2_t pairs[kVectors];
      TANDEM_UNROLL for (size_t v = 0; v < kVectors; ++v) floats[v] =
          pinned(vld1q_f32(input + 4 * v));
      TANDEM_UNROLL for (size_t v = 0; v < kVectors; ++v) pairs[v] = pinned(convert(floats[v]));
      TANDEM_UNROLL for (size_t v = 0; v < kVectors; ++v) vst1_f32(output + 2 * v, pairs[v]);
    }
    for (; j < length; j += 4, input += 4, output += 2) {
      const size_t left = length - j;
      const float32x2_t pairs =
          convert(left >= 4 ? vld1q_f32(input) : vcombine_f32(vld1_f32(input), vdup_n_f32(0)));
      left >= 4 ? vst1_f32(output, pairs) : vst1_lane_f32(output, pairs, 0);
    }
  }
}

}  // namespace tandem::neon
