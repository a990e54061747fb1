// Prints one core's float32 GFLOP/s on independent FMAs. Build it with -O2 -march=native.
#include <algorithm>
#include <chrono>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

int main(int count, char**) {
  using Floats [[gnu::vector_size(4 * kLanes)]] = float;
  constexpr int kSteps = 4'000'000;
  // The compiler cannot know the argument count, so it cannot fold the sums.
  const Floats factor = Floats{} + 0.5F / static_cast<float>(count);
  double best = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    Floats sums[kChains];
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) sums[i] = factor + static_cast<float>(i);
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
      for (Floats& sum : sums) sum = sum * factor + factor;
    }
    [[maybe_unused]] volatile Floats sink;
#pragma GCC unroll 24
    for (const Floats& sum : sums) sink = sum;
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kLanes * kChains * kSteps / time.count());
  }
  std::printf("%.1f\n", best);
}
