#include "neon/byte_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct NeonBytes : ByteBase<NeonBytes> {
  static constexpr size_t kMR[] = {4, 4};

  TANDEM_INLINE static int16x8_t low_products(Ints x, Ints w) {
    return vmull_s8(vget_low_s8(as_bytes(x)), vget_low_s8(as_bytes(w)));
  }
  TANDEM_INLINE static int16x8_t high_products(Ints x, Ints w) {
    return vmull_high_s8(as_bytes(x), as_bytes(w));
  }
  TANDEM_INLINE static Ints add_neighbours(Ints sums, Ints low, Ints high) {
    return simd::wrapping_sum<NeonBytes>(sums, vpaddq_s32(low, high));
  }
  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    return add_neighbours(sums, vpaddlq_s16(low_products(x, w)), vpaddlq_s16(high_products(x, w)));
  }

  /// Each sum stays in two lanes until the segment ends.
  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Ints (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead) {
    Ints low[MR][NV] = {};
    Ints high[MR][NV] = {};
    for (; k != end; k += simd::kWordBytes, panel += NV * kLanes) {
      simd::prefetch<NeonBytes>(ahead);
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
        const Ints x = vdupq_n_s32(simd::load_as<NeonBytes, int>(a_rows[i] + k));
        TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
          const Ints w = vld1q_s32(panel + j * kLanes);
          low[i][j] = vpadalq_s16(low[i][j], low_products(x, w));
          high[i][j] = vpadalq_s16(high[i][j], high_products(x, w));
        }
      }
    }
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] =
          add_neighbours(sums[i][j], low[i][j], high[i][j]);
    }
  }
};

constexpr double kMultiplicationsPerNs = 14;

}  // namespace

constinit const simd::IntegerKernels kNeonBytes =
    simd::make_integer_kernels<NeonBytes>("neon", kMultiplicationsPerNs);

}  // namespace tandem::neon
