#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

/// Sums stay in float16 for this many pairs, and are then added up in float32.
constexpr size_t kBurst = 16;

/// To the shared code, a vector is eight floats. A row of a panel is the first of each pair for all
/// its columns, and then the second.
struct Fp16 {
  using Floats [[gnu::vector_size(32)]] = float;
  static constexpr size_t kLanes = 8;
  static constexpr size_t kMR[] = {8, 8};

  static Floats load(const float* source) { return load_first(source, kLanes); }
  static void store(float* destination, Floats x) { store_first(destination, x, kLanes); }
  TANDEM_INLINE static Floats load_first(const float* source, size_t count) {
    Floats x{};
    __builtin_memcpy(&x, source, count * sizeof(float));
    return x;
  }
  TANDEM_INLINE static void store_first(float* destination, Floats x, size_t count) {
    __builtin_memcpy(destination, &x, count * sizeof(float));
  }
  static Floats broadcast(float x) { return Floats{x, x, x, x, x, x, x, x}; }
  TANDEM_INLINE static Floats join(float32x4_t low, float32x4_t high) {
    return __builtin_bit_cast(Floats, float32x4x2_t{low, high});
  }
  TANDEM_INLINE static float32x4_t half(Floats x, int which) {
    return __builtin_bit_cast(float32x4x2_t, x).val[which];
  }
  static Floats min(Floats a, Floats b) {
    return join(vminq_f32(half(a, 0), half(b, 0)), vminq_f32(half(a, 1), half(b, 1)));
  }
  static Floats max(Floats a, Floats b) {
    return join(vmaxq_f32(half(a, 0), half(b, 0)), vmaxq_f32(half(a, 1), half(b, 1)));
  }

  TANDEM_INLINE static Floats widen(float16x8_t x) {
    return join(vcvt_f32_f16(vget_low_f16(x)), vcvt_high_f32_f16(x));
  }
  TANDEM_INLINE static float16x8_t load_halves(const float* source) {
    return vreinterpretq_f16_f32(vld1q_f32(source));
  }

  template <int Lane, size_t MR, size_t NV>
  TANDEM_INLINE static void add_lane(float16x8_t (&sums)[MR][NV], const float16x8_t (&x)[MR],
                                     const float* panel) {
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
      const float16x8_t weights = load_halves(panel + (Lane * NV + j) * 4);
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) sums[i][j] =
          vfmaq_laneq_f16(sums[i][j], weights, x[i], Lane);
    }
  }

  /// Adds nothing, and gives false, if a sum leaves the range of float16.
  template <size_t MR, size_t NV>
  TANDEM_INLINE static bool add_burst(Floats (&totals)[MR][NV], const float* const (&a_rows)[MR],
                                      size_t k, size_t end, const float* panel) {
    float16x8_t sums[MR][NV] = {};
    float16x8_t x[MR];
    for (; k + 4 <= end; k += 4, panel += 4 * NV * kLanes) {
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) x[i] = load_halves(a_rows[i] + k);
      add_lane<0>(sums, x, panel), add_lane<1>(sums, x, panel), add_lane<2>(sums, x, panel),
          add_lane<3>(sums, x, panel);
      add_lane<4>(sums, x, panel), add_lane<5>(sums, x, panel), add_lane<6>(sums, x, panel),
          add_lane<7>(sums, x, panel);
    }
    for (; k != end; ++k, panel += NV * kLanes) {
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) x[i] =
          vreinterpretq_f16_f32(vld1q_dup_f32(a_rows[i] + k));
      add_lane<0>(sums, x, panel), add_lane<1>(sums, x, panel);
    }
    // Infinity times zero is NaN, which stays.
    float16x8_t witness{};
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) witness =
        vfmaq_f16(witness, sums[i / NV][i % NV], float16x8_t{});
    if (vminvq_u16(vceqzq_f16(witness)) == 0) return false;
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) totals[i / NV][i % NV] +=
        widen(sums[i / NV][i % NV]);
    return true;
  }

  [[gnu::noinline]] static void add_in_float32(Floats* totals, size_t width, const float* a_row,
                                               size_t pairs, const float* panel) {
    for (size_t k = 0; k < 2 * pairs; ++k) {
      const float x = vcvt_f32_f16(vreinterpret_f16_f32(vld1_dup_f32(a_row + k / 2)))[k % 2];
      for (size_t j = 0; j < width; ++j)
        totals[j] += widen(load_halves(panel + (k * width + j) * 4)) * x;
    }
  }

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Floats (&totals)[MR][NV], const float* const (&a_rows)[MR],
                                       size_t k, size_t end, const float*& panel,
                                       simd::Prefetcher& ahead) {
    while (k != end) {
      const size_t pairs = end - k < kBurst ? end - k : kBurst;
      simd::prefetch<Fp16>(ahead, pairs);
      if (!add_burst(totals, a_rows, k, k + pairs, panel)) {
        TANDEM_UNROLL for (size_t i = 0; i < MR; ++i)
            add_in_float32(totals[i], NV, a_rows[i] + k, pairs, panel);
      }
      k += pairs;
      panel += pairs * NV * kLanes;
    }
  }
};

void narrow(const simd::Rows& rows) {
  narrow_rows<Fp16>(rows, [](float32x4_t x) { return vreinterpret_f32_f16(vcvt_f16_f32(x)); });
}

constexpr double kMultiplicationsPerNs = 24;

}  // namespace

constinit const simd::HalfKernels kFp16{"f16", simd::tiling_of<Fp16>(kMultiplicationsPerNs), false,
                                        simd::gemm<Fp16>, narrow};

}  // namespace tandem::neon
