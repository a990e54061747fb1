// Aligned memory for weights and tensors.
#pragma once

#include <cstddef>
#include <memory>

namespace tandem::simd {

inline constexpr std::size_t kCacheLineBytes = 64;
inline constexpr std::size_t kCacheLineFloats = kCacheLineBytes / sizeof(float);

/// Room for so many floats in an odd number of cache lines, so that the same places in consecutive
/// such blocks fall in different cache sets.
constexpr std::size_t staggered(std::size_t floats) {
  return (((floats + kCacheLineFloats - 1) / kCacheLineFloats) | 1) * kCacheLineFloats;
}

/// Not initialised, and aligned to a cache line at least.
std::shared_ptr<float> allocate_floats(std::size_t count);

}  // namespace tandem::simd
