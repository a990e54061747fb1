// Sizes and conversions of tensor elements.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <tandem/tensor.hpp>

namespace tandem {

constexpr std::size_t kMaxRank = 8;
/// Plugins may index a tensor with 32-bit integers.
constexpr std::size_t kMaxElements = (std::size_t{1} << 31) - 1;
/// Of all host memory that the runtime allocates: enough for any vector or OpenCL type.
constexpr std::size_t kAlignment = 128;

/// These throw on an unknown type, a negative dimension, or a shape past the limits.
std::size_t element_size(DataType type);
std::size_t element_count(const Shape& shape);
std::size_t byte_count(DataType type, const Shape& shape);

constexpr bool is_float(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBfloat16 || type == DataType::kFloat32 ||
         type == DataType::kFloat64;
}

/// Rounds to the nearest float, or towards zero to an integer. Throws if an integer would not fit.
void convert_elements(DataType from, std::span<const std::byte> source, DataType to,
                      std::span<std::byte> destination);

/// Uninitialised.
std::shared_ptr<std::byte> allocate_aligned(std::size_t bytes);
/// A large block takes no time and no physical memory until it is written.
std::shared_ptr<std::byte> allocate_zeroed(std::size_t bytes);

}  // namespace tandem
