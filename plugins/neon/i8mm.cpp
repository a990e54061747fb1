#include "neon/byte_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct I8mm : ByteBase<I8mm> {
  static constexpr size_t kMR[] = {8, 8};

  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    return vdotq_s32(sums, as_bytes(x), as_bytes(w));
  }

  /// Turns two rows of four sums into two squares of sums, and back.
  TANDEM_INLINE static void trade_halves(Ints& upper, Ints& lower) {
    const int64x2_t a = vreinterpretq_s64_s32(upper);
    const int64x2_t b = vreinterpretq_s64_s32(lower);
    upper = vreinterpretq_s32_s64(vzip1q_s64(a, b));
    lower = vreinterpretq_s32_s64(vzip2q_s64(a, b));
  }

  /// One instruction takes two words of two rows and of two columns. An odd row goes by dot
  /// products.
  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Ints (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead) {
    constexpr size_t kStep = 2 * simd::kWordBytes;
    const auto trade_all = [&]() __attribute__((always_inline)) {
      TANDEM_UNROLL for (size_t i = 0; i + 1 < MR; i += 2) {
        TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) trade_halves(sums[i][j], sums[i + 1][j]);
      }
    };
    trade_all();
    for (; end - k >= kStep; k += kStep, panel += 2 * NV * kLanes) {
      simd::prefetch<I8mm>(ahead, 2);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
        const Ints first = vld1q_s32(panel + j * kLanes);
        const Ints second = vld1q_s32(panel + (NV + j) * kLanes);
        TANDEM_UNROLL for (size_t i = 0; i + 1 < MR; i += 2) {
          const int8x16_t x =
              vreinterpretq_s8_u8(vcombine_u8(vld1_u8(a_rows[i] + k), vld1_u8(a_rows[i + 1] + k)));
          sums[i][j] = vmmlaq_s32(sums[i][j], x, as_bytes(vzip1q_s32(first, second)));
          sums[i + 1][j] = vmmlaq_s32(sums[i + 1][j], x, as_bytes(vzip2q_s32(first, second)));
        }
        if constexpr (MR % 2 != 0) {
          const int8x8_t x = vreinterpret_s8_u8(vld1_u8(a_rows[MR - 1] + k));
          Ints& last = sums[MR - 1][j];
          last =
              vdotq_lane_s32(vdotq_lane_s32(last, as_bytes(first), x, 0), as_bytes(second), x, 1);
        }
      }
    }
    trade_all();
    simd::accumulate_words<I8mm>(sums, a_rows, k, end, panel, ahead);
  }
};

consteval simd::IntegerKernels make_i8mm_table() {
  constexpr double kMultiplicationsPerNs = 90;
  simd::IntegerKernels table = simd::make_integer_kernels<I8mm>("i8mm", kMultiplicationsPerNs);
  table.depthwise_columns = depthwise_by_dots;
  return table;
}

}  // namespace

constinit const simd::IntegerKernels kI8mm = make_i8mm_table();

}  // namespace tandem::neon
