#include "neon/block_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct I8mmBlocks : BlockBase<I8mmBlocks> {
  static constexpr size_t kNV = 2;
  static constexpr size_t kMR = 8;

  /// One instruction takes a step of two rows and two columns. An odd row goes by dot products.
  template <bool IsSmall, size_t MR>
  TANDEM_INLINE static void multiply(Ints (&sums)[MR][kNV], const Ints (&low)[kNV],
                                     const Ints (&high)[kNV], const simd::RoundedGroup* x,
                                     size_t k) {
    TANDEM_UNROLL for (size_t i = 0; i + 1 < MR; i += 2) {
      const int8x16_t rows = vcombine_s8(vld1_s8(x[i].numbers + k), vld1_s8(x[i + 1].numbers + k));
      TANDEM_UNROLL for (size_t j = 0; j < kNV; ++j) {
        sums[i][j] = vmmlaq_s32(sums[i][j], rows, signed_bytes(vzip1q_s32(low[j], high[j])));
        sums[i + 1][j] =
            vmmlaq_s32(sums[i + 1][j], rows, signed_bytes(vzip2q_s32(low[j], high[j])));
      }
    }
    if constexpr (MR % 2 != 0) {
      const int8x8_t row = vld1_s8(x[MR - 1].numbers + k);
      TANDEM_UNROLL for (size_t j = 0; j < kNV; ++j) {
        Ints& last = sums[MR - 1][j];
        last = vdotq_lane_s32(vdotq_lane_s32(last, signed_bytes(low[j]), row, 0),
                              signed_bytes(high[j]), row, 1);
      }
    }
  }

  /// Turns each two squares of sums into two rows.
  template <bool IsSmall, size_t MR>
  TANDEM_INLINE static void finish(Ints (&sums)[MR][kNV]) {
    TANDEM_UNROLL for (size_t i = 0; i + 1 < MR; i += 2) {
      TANDEM_UNROLL for (size_t j = 0; j < kNV; ++j) {
        const int64x2_t left = vreinterpretq_s64_s32(sums[i][j]);
        const int64x2_t right = vreinterpretq_s64_s32(sums[i + 1][j]);
        sums[i][j] = vreinterpretq_s32_s64(vzip1q_s64(left, right));
        sums[i + 1][j] = vreinterpretq_s32_s64(vzip2q_s64(left, right));
      }
    }
  }
};

}  // namespace

constinit const simd::BlockKernels kI8mmBlocks = simd::make_block_kernels<I8mmBlocks>(56);

}  // namespace tandem::neon
