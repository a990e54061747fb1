#include <arm_neon.h>

#include "neon/table.hpp"
#include "simd/kernels/table.hpp"

namespace tandem::neon {
namespace {

using std::size_t;

struct Neon {
  using Floats = float32x4_t;
  using Bits = uint32x4_t;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kTileRows[] = {8, 8, 6, 5};

  static Floats load(const float* source) { return vld1q_f32(source); }
  static void store(float* destination, Floats x) { vst1q_f32(destination, x); }
  static Floats load_first(const float* source, size_t count) {
    return simd::load_lanes<Neon>(source, count);
  }
  static void store_first(float* destination, Floats x, size_t count) {
    simd::store_lanes<Neon>(destination, x, count);
  }
  static Floats broadcast(float x) { return vdupq_n_f32(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats sqrt(Floats x) { return vsqrtq_f32(x); }
  static Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  /// Stops the compiler from moving a sum between registers, or loading a value twice.
  TANDEM_INLINE static void keep_in_register(Floats& value) { asm("" : "+w"(value)); }

  /// Each vector of weights is loaded one step before its use, so an in-order core never waits.
  template <int Lane, size_t Height, size_t Width>
  TANDEM_INLINE static void accumulate_lane(Floats (&sums)[Height][Width],
                                            const Floats (&x)[Height], const float* panel,
                                            Floats& next) {
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j) {
      const Floats weights = next;
      const size_t following = Lane * Width + j + 1;
      if (following < kLanes * Width) next = load(panel + following * kLanes);
      TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) {
        sums[i][j] = vfmaq_laneq_f32(sums[i][j], weights, x[i], Lane);
        keep_in_register(sums[i][j]);
      }
    }
  }

  /// One load brings four elements of a left row, and each is multiplied straight from its lane.
  template <size_t Height, size_t Width>
  TANDEM_INLINE static void accumulate(Floats (&sums)[Height][Width],
                                       const float* const (&left)[Height], size_t k, size_t end,
                                       const float*& panel, simd::Prefetcher& ahead) {
    const size_t whole = end - (end - k) % kLanes;
    const float* const panel_end = panel + (whole - k) * Width * kLanes;
    for (; panel != panel_end; k += kLanes, panel += kLanes * Width * kLanes) {
      Floats next = load(panel);
      Floats x[Height];
      TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) x[i] = load(left[i] + k);
      simd::prefetch<Neon>(ahead, kLanes);
      accumulate_lane<0>(sums, x, panel, next);
      accumulate_lane<1>(sums, x, panel, next);
      accumulate_lane<2>(sums, x, panel, next);
      accumulate_lane<3>(sums, x, panel, next);
    }
    simd::accumulate_by_broadcast<Neon>(sums, left, whole, end, panel, ahead);
  }
};

}  // namespace

constinit const simd::Kernels kNeon = simd::make_kernels<Neon>("neon", 14, 7);

}  // namespace tandem::neon
