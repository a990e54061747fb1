#include "neon/block_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct NeonBlocks : BlockBase<NeonBlocks> {
  static constexpr size_t kNV = 2;
  static constexpr size_t kMR = 4;

  /// Two products fit 16 bits, since no input is -128.
  TANDEM_INLINE static Ints dot(Ints sums, int8x16_t low, int8x16_t high, int8x8_t x) {
    const int8x16_t first = signed_bytes(vdupq_lane_s32(vreinterpret_s32_s8(x), 0));
    const int8x16_t second = signed_bytes(vdupq_lane_s32(vreinterpret_s32_s8(x), 1));
    const int16x8_t left = vmlal_s8(vmull_s8(vget_low_s8(low), vget_low_s8(first)),
                                    vget_low_s8(high), vget_low_s8(second));
    const int16x8_t right = vmlal_high_s8(vmull_high_s8(low, first), high, second);
    return sums + vpaddq_s32(vpaddlq_s16(left), vpaddlq_s16(right));
  }
};

}  // namespace

constinit const simd::BlockKernels kNeonBlocks = simd::make_block_kernels<NeonBlocks>(16);

}  // namespace tandem::neon
