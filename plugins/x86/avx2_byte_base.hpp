// The AVX2 vector type of the 8-bit kernels.
#pragma once

#include <immintrin.h>

#include "x86/byte_base.hpp"

namespace tandem::x86 {

template <class V>
struct Avx2ByteBase : ByteBase<V> {
  using Ints [[gnu::vector_size(32)]] = int;
  using Floats [[gnu::vector_size(32)]] = float;
  using Bytes [[gnu::vector_size(32)]] = simd::Byte;
  using Shorts [[gnu::vector_size(32)]] = short;
  using UnsignedShorts [[gnu::vector_size(32)]] = unsigned short;
  static constexpr size_t kLanes = 8;
  static constexpr size_t kMR[] = {4, 4};

  static Ints multiply_pairs(UnsignedShorts x, Shorts w) {
    return Ints(_mm256_madd_epi16(__m256i(x), __m256i(w)));
  }
  static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static Ints round(Floats x) { return Ints(_mm256_cvtps_epi32(x)); }
  static Ints widen(const void* source, simd::Byte flip) {
    return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(source))) ^ flip;
  }
  /// A copy through memory would stall the load after it, and its call would spill every register.
  TANDEM_INLINE static Bytes load_first(const void* source, size_t count) {
    if (count % simd::kWordBytes != 0) [[unlikely]]
      return simd::WithoutMasks<V>::load_first(source, count);
    const Ints wanted = Ints{0, 4, 8, 12, 16, 20, 24, 28} < static_cast<int>(count);
    return Bytes(_mm256_maskload_epi32(static_cast<const int*>(source), __m256i(wanted)));
  }
  /// A masked store is slow on AMD's cores.
  TANDEM_INLINE static void store_range(void* destination, Bytes bytes, size_t first,
                                        size_t count) {
    if (first != 0 || (count != 8 && count != 16)) [[unlikely]]
      return simd::WithoutMasks<V>::store_range(destination, bytes, first, count);
    const __m128i low = _mm256_castsi256_si128(__m256i(bytes));
    count == 8 ? _mm_storeu_si64(destination, low)
               : _mm_storeu_si128(static_cast<__m128i*>(destination), low);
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

extern const simd::OutlierKernels kAvx2Outliers;

}  // namespace tandem::x86
