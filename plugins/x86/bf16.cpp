#include "x86/amx.hpp"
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

void gemm_in_tiles(const simd::GemmArgs& args) {
  if (args.m < kLeastTileRows || args.kc < kTileSide) return simd::gemm<Bf16>(args);
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= simd::kMaxNR);
  alignas(sizeof(Bf16::Floats)) float bias[simd::kMaxNR] = {};
  if (args.bias != nullptr) __builtin_memcpy(bias, args.bias, args.nr * sizeof(float));
  simd::GemmArgs epilogue = args;
  multiply_tiles({.is_bf16 = true,
                  .m = args.m,
                  .width = (args.nr + kTileSide - 1) / kTileSide * kTileSide,
                  .depth = args.kc,
                  .unit = sizeof(float),
                  .a = args.a,
                  .a_stride = args.a_stride,
                  .a_offsets = args.a_offsets,
                  .segments = args.segments,
                  .segment_count = args.segment_count,
                  .panel = args.panel,
                  .initial = bias,
                  .next_weights = args.next_weights,
                  .next_weights_size = args.next_weights_size,
                  .finish =
                      [](void* context, size_t row, size_t height, const void* sums) {
                        simd::finish_ragged<Bf16>(*static_cast<const simd::GemmArgs*>(context), row,
                                                  height, static_cast<const float*>(sums));
                      },
                  .context = &epilogue});
}

constexpr double kMultiplicationsPerNs = 160;
constexpr simd::GemmTiling kAmxTiling{
    .lanes = kTileSide, .nr_vectors = 4, .mr = kTileSide, .multiplications_per_ns = 500};

}  // namespace

constinit const simd::HalfKernels kBf16{"bf16", simd::tiling_of<Bf16>(kMultiplicationsPerNs), true,
                                        simd::gemm<Bf16>, narrow};
constinit const simd::HalfKernels kAmxBf16{"bf16", kAmxTiling, true, gemm_in_tiles, narrow};

}  // namespace tandem::x86
