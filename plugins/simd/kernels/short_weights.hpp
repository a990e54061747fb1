// Float32 products whose weights stay in 16 bits. V may have load_float16 and load_shorts, which
// read a vector's worth of 16-bit numbers as floats and as unsigned integers.
#pragma once

#include "simd/kernels/gemm.hpp"
#include "simd/kernels/math.hpp"

namespace tandem::simd {

template <class V>
TANDEM_INLINE typename V::Bits load_shorts(const void* source) {
  if constexpr (requires { V::load_shorts(source); }) {
    return V::load_shorts(source);
  } else {
    using Shorts [[gnu::vector_size(V::kLanes * sizeof(std::uint16_t))]] = std::uint16_t;
    Shorts numbers;
    __builtin_memcpy(&numbers, source, sizeof numbers);
    return __builtin_convertvector(numbers, typename V::Bits);
  }
}

template <class V, ShortFloat Type>
TANDEM_INLINE Floats<V> load_widened(const void* source) {
  if constexpr (Type == ShortFloat::kBfloat16) {
    return from_bits<V>(load_shorts<V>(source) << 16);
  } else if constexpr (requires { V::load_float16(source); }) {
    return V::load_float16(source);
  } else {
    constexpr unsigned kExponent = 0x1fU << kMantissaBits;
    constexpr unsigned kBiasChange = (127U - 15U) << kMantissaBits;
    const auto bits = load_shorts<V>(source);
    const auto fields = (bits & 0x7fffU) << 13;
    const auto exponent = fields & kExponent;
    // A subnormal number gets a leading 1, which is taken off again.
    const Floats<V> small = from_bits<V>(fields + (kBiasChange + (1U << kMantissaBits))) - 0x1p-14F;
    const Floats<V> large =
        from_bits<V>(exponent == kExponent ? fields + 2 * kBiasChange : fields + kBiasChange);
    return with_sign_of<V>(from_bits<V>(bits << 16), exponent == 0 ? small : large);
  }
}

template <class V, ShortFloat Type>
void widen_shorts(const std::uint16_t* numbers, size_t count, float* floats) {
  size_t i = 0;
#pragma GCC unroll 2
  for (; i + V::kLanes <= count; i += V::kLanes)
    V::store(floats + i, load_widened<V, Type>(numbers + i));
  if (i == count) return;
  std::uint16_t rest[V::kLanes] = {};
  __builtin_memcpy(rest, numbers + i, (count - i) * sizeof *numbers);
  V::store_first(floats + i, load_widened<V, Type>(rest), count - i);
}

template <class V, ShortFloat Type>
struct WithShortWeights : V {
  static constexpr ShortFloat kShortType = Type;

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Floats<V> (&sums)[MR][NV], const float* const (&a_rows)[MR],
                                       size_t k, size_t end, const float*& panel,
                                       Prefetcher& ahead) {
    constexpr size_t kVectorFloats = V::kLanes / 2;
    for (; k != end; ++k, panel += NV * kVectorFloats) {
      prefetch<V>(ahead);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
        const Floats<V> weights = load_widened<V, Type>(panel + j * kVectorFloats);
        TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) sums[i][j] =
            V::fma(V::broadcast(a_rows[i][k]), weights, sums[i][j]);
      }
    }
  }
};

template <class V, ShortFloat Type, size_t NV = kMaxNV<V>>
void thin_gemm(const GemmArgs& args) {
  if constexpr (NV > 1) {
    if (args.nr <= (NV - 1) * V::kLanes) return thin_gemm<V, Type, NV - 1>(args);
  }
  static_assert(kThinRows <= V::kMR[NV - 1]);
  TANDEM_PRECONDITION(args.m != 0 && args.m <= kThinRows && args.kc != 0);
  TANDEM_PRECONDITION(args.segment_count != 0 &&
                      (!args.streams_weights || args.segment_count == 1));
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= NV * V::kLanes);
  cover_with_tiles<V, NV>(args, args.kc,
                          [&](size_t height, size_t row, size_t end, Prefetcher& ahead) {
                            dispatch_gemm_microkernel<WithShortWeights<V, Type>, NV, kThinRows>(
                                height, args, row, end, ahead);
                          });
}

template <class V, ShortFloat Type>
consteval void add_short_weight_kernels(Kernels& table) {
  table.short_weights[static_cast<size_t>(Type)] = {widen_shorts<V, Type>, thin_gemm<V, Type>};
}

}  // namespace tandem::simd
