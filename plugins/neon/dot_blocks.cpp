#include "neon/block_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct DotBlocks : BlockBase<DotBlocks> {
  static constexpr size_t kNV = 2;
  static constexpr size_t kMR = 5;

  TANDEM_INLINE static Ints dot(Ints sums, int8x16_t low, int8x16_t high, int8x8_t x) {
    return vdotq_lane_s32(vdotq_lane_s32(sums, low, x, 0), high, x, 1);
  }
};

}  // namespace

constinit const simd::BlockKernels kDotBlocks = simd::make_block_kernels<DotBlocks>(40);

}  // namespace tandem::neon
