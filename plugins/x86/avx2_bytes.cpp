#include <immintrin.h>

#include "x86/byte_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Avx2Bytes : ByteBase<Avx2Bytes>, simd::WithoutMasks<Avx2Bytes> {
  using Ints [[gnu::vector_size(32)]] = int;
  using Floats [[gnu::vector_size(32)]] = float;
  using Bytes [[gnu::vector_size(32)]] = simd::Byte;
  using Shorts [[gnu::vector_size(32)]] = short;
  using UnsignedShorts [[gnu::vector_size(32)]] = unsigned short;
  static constexpr size_t kLanes = 8;
  static constexpr size_t kTileRows[] = {4, 4};

  static Ints multiply_pairs(UnsignedShorts x, Shorts w) {
    return Ints(_mm256_madd_epi16(__m256i(x), __m256i(w)));
  }
  static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static Ints round(Floats x) { return Ints(_mm256_cvtps_epi32(x)); }
  static Ints widen(const void* source, simd::Byte flip) {
    return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(source))) ^ flip;
  }
  static Bytes straighten(Bytes x) {
    return Bytes(__builtin_shufflevector(Ints(x), Ints(x), 0, 4, 1, 5, 2, 6, 3, 7));
  }
  TANDEM_INLINE static void interleave(const Bytes (&x)[4], Ints (&words)[4]) {
    const __m256i low = _mm256_unpacklo_epi8(__m256i(x[0]), __m256i(x[1]));
    const __m256i high = _mm256_unpackhi_epi8(__m256i(x[0]), __m256i(x[1]));
    const __m256i next_low = _mm256_unpacklo_epi8(__m256i(x[2]), __m256i(x[3]));
    const __m256i next_high = _mm256_unpackhi_epi8(__m256i(x[2]), __m256i(x[3]));
    words[0] = Ints(_mm256_unpacklo_epi16(low, next_low));
    words[1] = Ints(_mm256_unpackhi_epi16(low, next_low));
    words[2] = Ints(_mm256_unpacklo_epi16(high, next_high));
    words[3] = Ints(_mm256_unpackhi_epi16(high, next_high));
  }
  TANDEM_INLINE static Bytes narrow(const Ints (&q)[4], Ints zero) {
    const __m256i low = _mm256_packs_epi32(__m256i(q[0]), __m256i(q[1]));
    const __m256i high = _mm256_packs_epi32(__m256i(q[2]), __m256i(q[3]));
    return Bytes(_mm256_packus_epi16(_mm256_adds_epi16(low, __m256i(zero)),
                                     _mm256_adds_epi16(high, __m256i(zero))));
  }
};

}  // namespace

constinit const simd::IntegerKernels kAvx2Bytes = simd::make_integer_kernels<Avx2Bytes>("avx2", 70);

}  // namespace tandem::x86
