// Aligned memory for weights and tensors.
#pragma once

#include <cstddef>
#include <memory>

namespace tandem::simd {

inline constexpr std::size_t kCacheLineBytes = 64;
inline constexpr std::size_t kCacheLineFloats = kCacheLineBytes / sizeof(float);

/// Not initialised, and aligned to a cache line at least.
std::shared_ptr<float> allocate_floats(std::size_t count);

}  // namespace tandem::simd
