#include <immintrin.h>

#include "x86/tables.hpp"
#include "x86/vector_base.hpp"

namespace tandem::x86 {
namespace {

struct Avx2 : VectorBase<Avx2> {
  using Floats [[gnu::vector_size(32)]] = float;
  using Bits [[gnu::vector_size(32)]] = unsigned;
  static constexpr size_t kLanes = 8;
  static constexpr size_t kMR[] = {8, 6};

  static __m256i first(size_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  static Floats load(const float* source) { return _mm256_loadu_ps(source); }
  static void store(float* destination, Floats x) { _mm256_storeu_ps(destination, x); }
  static Floats load_first(const float* source, size_t count) {
    return _mm256_maskload_ps(source, first(count));
  }
  static void store_first(float* destination, Floats x, size_t count) {
    _mm256_maskstore_ps(destination, first(count), x);
  }
  static Bits load_shorts(const void* source) {
    return Bits(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(source))));
  }
  static Floats load_float16(const void* source) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(source)));
  }
  static Floats broadcast(float x) { return _mm256_set1_ps(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
  static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
};

constexpr simd::Throughput kThroughput{.multiplications_per_ns = 42, .memory_bytes_per_ns = 22};

}  // namespace

constinit const simd::Kernels kAvx2 = simd::make_kernels<Avx2>("avx2", kThroughput, &kSse2);

}  // namespace tandem::x86
