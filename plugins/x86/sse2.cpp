#include <emmintrin.h>

#include "x86/tables.hpp"
#include "x86/vector_base.hpp"

namespace tandem::x86 {
namespace {

struct Sse2 : VectorBase<Sse2> {
  using Floats [[gnu::vector_size(16)]] = float;
  using Bits [[gnu::vector_size(16)]] = unsigned;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kMR[] = {4, 4};

  static Floats load(const float* source) { return _mm_loadu_ps(source); }
  static void store(float* destination, Floats x) { _mm_storeu_ps(destination, x); }
  static Floats load_first(const float* source, size_t count) {
    return simd::load_lanes<Sse2>(source, count);
  }
  static void store_first(float* destination, Floats x, size_t count) {
    simd::store_lanes<Sse2>(destination, x, count);
  }
  static Floats broadcast(float x) { return _mm_set1_ps(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats sqrt(Floats x) { return _mm_sqrt_ps(x); }
  static Floats min(Floats a, Floats b) { return _mm_min_ps(a, b); }
  static Floats max(Floats a, Floats b) { return _mm_max_ps(a, b); }
};

constexpr simd::Throughput kThroughput{.multiplications_per_ns = 10, .memory_bytes_per_ns = 10};

}  // namespace

constinit const simd::Kernels kSse2 = simd::make_kernels<Sse2>("sse2", kThroughput);

}  // namespace tandem::x86
