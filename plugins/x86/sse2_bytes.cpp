#include <emmintrin.h>

#include "x86/byte_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Sse2Bytes : ByteBase<Sse2Bytes>, simd::WithoutMasks<Sse2Bytes> {
  using Ints [[gnu::vector_size(16)]] = int;
  using Floats [[gnu::vector_size(16)]] = float;
  using Bytes [[gnu::vector_size(16)]] = simd::Byte;
  using Shorts [[gnu::vector_size(16)]] = short;
  using UnsignedShorts [[gnu::vector_size(16)]] = unsigned short;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kMR[] = {4, 4};

  static Ints multiply_pairs(UnsignedShorts x, Shorts w) {
    return Ints(_mm_madd_epi16(__m128i(x), __m128i(w)));
  }
  static Floats min(Floats a, Floats b) { return _mm_min_ps(a, b); }
  static Floats max(Floats a, Floats b) { return _mm_max_ps(a, b); }
  static Ints round(Floats x) { return Ints(_mm_cvtps_epi32(x)); }
  static Ints widen(const void* source, simd::Byte flip) {
    const __m128i bytes = _mm_xor_si128(_mm_cvtsi32_si128(simd::load_as<Sse2Bytes, int>(source)),
                                        __m128i(Bytes{} + flip));
    return Ints(_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, __m128i{}), __m128i{}));
  }
  static Bytes straighten(Bytes x) { return x; }
  TANDEM_INLINE static void interleave(const Bytes (&x)[4], Ints (&words)[4]) {
    const __m128i low = _mm_unpacklo_epi8(__m128i(x[0]), __m128i(x[1]));
    const __m128i high = _mm_unpackhi_epi8(__m128i(x[0]), __m128i(x[1]));
    const __m128i next_low = _mm_unpacklo_epi8(__m128i(x[2]), __m128i(x[3]));
    const __m128i next_high = _mm_unpackhi_epi8(__m128i(x[2]), __m128i(x[3]));
    words[0] = Ints(_mm_unpacklo_epi16(low, next_low));
    words[1] = Ints(_mm_unpackhi_epi16(low, next_low));
    words[2] = Ints(_mm_unpacklo_epi16(high, next_high));
    words[3] = Ints(_mm_unpackhi_epi16(high, next_high));
  }
  TANDEM_INLINE static Bytes narrow(const Ints (&q)[4], Ints zero) {
    const __m128i low = _mm_packs_epi32(__m128i(q[0]), __m128i(q[1]));
    const __m128i high = _mm_packs_epi32(__m128i(q[2]), __m128i(q[3]));
    return Bytes(
        _mm_packus_epi16(_mm_adds_epi16(low, __m128i(zero)), _mm_adds_epi16(high, __m128i(zero))));
  }
};

constexpr double kMultiplicationsPerNs = 25;

}  // namespace

constinit const simd::IntegerKernels kSse2Bytes =
    simd::make_integer_kernels<Sse2Bytes>("sse2", kMultiplicationsPerNs);

}  // namespace tandem::x86
