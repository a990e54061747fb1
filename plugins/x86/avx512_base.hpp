// The AVX-512 vector type, for float32 and for bfloat16.
#pragma once

#include <immintrin.h>

#include "x86/vector_base.hpp"

namespace tandem::x86 {

template <class V>
struct Avx512Base : VectorBase<V> {
  using Floats [[gnu::vector_size(64)]] = float;
  using Bits [[gnu::vector_size(64)]] = unsigned;
  static constexpr size_t kLanes = 16;
  static constexpr size_t kMR[] = {8, 8, 8, 6};
  // The unmasked forms start from an undefined vector, which GCC 12 warns about.
  static constexpr __mmask16 kAll = 0xffff;

  static __mmask16 first(size_t count) { return static_cast<__mmask16>((1U << count) - 1); }

  static Floats load(const float* source) { return _mm512_loadu_ps(source); }
  static void store(float* destination, Floats x) { _mm512_storeu_ps(destination, x); }
  static Floats load_first(const float* source, size_t count) {
    return _mm512_maskz_loadu_ps(first(count), source);
  }
  static void store_first(float* destination, Floats x, size_t count) {
    _mm512_mask_storeu_ps(destination, first(count), x);
  }
  static Bits load_shorts(const void* source) {
    return Bits(
        _mm512_maskz_cvtepu16_epi32(kAll, _mm256_loadu_si256(static_cast<const __m256i*>(source))));
  }
  static Floats load_float16(const void* source) {
    return _mm512_maskz_cvtph_ps(kAll, _mm256_loadu_si256(static_cast<const __m256i*>(source)));
  }
  static Floats broadcast(float x) { return _mm512_set1_ps(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats sqrt(Floats x) { return _mm512_maskz_sqrt_ps(kAll, x); }
  static Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(kAll, a, b); }
  static Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(kAll, a, b); }
};

}  // namespace tandem::x86
