#include "check_plugin/peak.hpp"

namespace tandem::check {
namespace {

constexpr int kRounds = 500'000;
/// Enough sums to hide the latency on every unit, and few enough to stay in registers.
#if defined(__aarch64__)
constexpr int kSums = 24;
#else
constexpr int kSums = 12;
#endif

using Floats4 [[gnu::vector_size(16)]] = float;

template <class Vector>
[[gnu::always_inline]] inline void multiply_add() {
  // Volatile, so that the compiler can neither work the loop out nor drop it.
  volatile float opaque = 1e-6F;
  const Vector factor = Vector{} + opaque;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum += sum * factor;
  }
  for (const Vector& sum : sums) {
    for (unsigned lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) opaque = sum[lane];
  }
}

template <class Vector>
MultiplyAddLoop describe(void (*run)(), const char* instructions) {
  return {run, 2.0 * kRounds * kSums * sizeof(Vector) / sizeof(float), instructions};
}

void run_128() { multiply_add<Floats4>(); }

#if defined(__x86_64__)
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;
[[gnu::target("avx2,fma")]] void run_256() { multiply_add<Floats8>(); }
[[gnu::target("avx512f")]] void run_512() { multiply_add<Floats16>(); }
#endif

}  // namespace

MultiplyAddLoop widest_multiply_add_loop() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return describe<Floats16>(run_512, "AVX-512");
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return describe<Floats8>(run_256, "AVX2");
  }
#endif
  return describe<Floats4>(run_128, "128-bit");
}

}  // namespace tandem::check
