// Timing, for measured costs and profiles.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <vector>

namespace tandem {

/// Tests set it, so that what they find does not depend on real times.
inline std::atomic<double (*)()> simulated_clock = nullptr;

inline double now_ns() {
  if (const auto simulated = simulated_clock.load(std::memory_order_relaxed)) return simulated();
  const auto since_start = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::nano>(since_start).count();
}

template <class Body>
double time_ns(const Body& body) {
  const double start = now_ns();
  body();
  return now_ns() - start;
}

/// Of an even count, the lower one: noise only adds time.
inline double median(std::vector<double> samples) {
  const auto middle = samples.begin() + (std::ssize(samples) - 1) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

}  // namespace tandem
