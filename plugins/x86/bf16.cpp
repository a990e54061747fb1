#include "x86/avx512_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Bf16 : Avx512Base<Bf16> {
  /// Both factors are pairs.
  TANDEM_INLINE static Floats fma(Floats a, Floats b, Floats sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

void narrow(const simd::Rows& given) {
  constexpr size_t kLanes = Bf16::kLanes;
  const simd::Rows rows = given;
  for (size_t i = 0; i < rows.count; ++i) {
    const float* input = rows.input + i * rows.input_stride;
    float* output = rows.output + i * rows.output_stride;
    for (size_t j = 0; j < rows.length; j += 2 * kLanes) {
      const size_t left = rows.length - j;
      const Bf16::Floats low = simd::load_up_to<Bf16>(input + j, left);
      const Bf16::Floats high =
          left > kLanes ? simd::load_up_to<Bf16>(input + j + kLanes, left - kLanes) : low;
      simd::store_up_to<Bf16>(output + j / 2, Bf16::Floats(_mm512_cvtne2ps_pbh(high, low)),
                              left / 2);
    }
  }
}

constexpr double kMultiplicationsPerNs = 160;

}  // namespace

constinit const simd::HalfKernels kBf16{"bf16", simd::tiling_of<Bf16>(kMultiplicationsPerNs), true,
                                        simd::gemm<Bf16>, narrow};

}  // namespace tandem::x86
