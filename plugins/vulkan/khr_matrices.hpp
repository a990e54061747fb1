// From NVIDIA's extension for cooperative matrices to Khronos's, which not every compiler knows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem::vulkan {

/// The NV extension does not say which operand a matrix is, so the driver transposes the right one
/// before every product, which takes longer than the product. The KHR extension does say. This
/// rewrites SPIR-V in which sums have 32 bits, and only right operands have eight columns.
std::vector<std::uint32_t> with_khr_matrices(std::span<const std::uint32_t> code);

}  // namespace tandem::vulkan
