#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

/// In each product, both factors are pairs.
struct Bf16 : NeonBase<Bf16> {
  static Floats fma(Floats a, Floats b, Floats sums) {
    return vbfdotq_f32(sums, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
  }
  template <int Lane>
  TANDEM_INLINE static Floats fma_lane(Floats sums, Floats a, Floats b) {
    return vbfdotq_laneq_f32(sums, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b), Lane);
  }
};

void narrow(const simd::Rows& rows) {
  narrow_rows<Bf16>(rows, [](float32x4_t x) { return vreinterpret_f32_bf16(vcvt_bf16_f32(x)); });
}

constexpr double kMultiplicationsPerNs = 28;

}  // namespace

constinit const simd::HalfKernels kBf16{"bf16", simd::tiling_of<Bf16>(kMultiplicationsPerNs), true,
                                        simd::gemm<Bf16>, narrow};

}  // namespace tandem::neon
