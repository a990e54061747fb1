// The compiled shaders, and the constants that make a kernel of one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "gpu/variants.hpp"
#include "hardware.hpp"

namespace tandem::vulkan {

struct Shader {
  std::string_view name;
  std::span<const std::uint32_t> code;
};

/// The push constants of launch.glsl.
struct Arguments {
  VkDeviceAddress arena, constants, input, output, jobs, owners, counters;
  std::int32_t skipped_groups;
  std::array<std::int32_t, gpu::kMaxJobsPerLevel> first_groups;
};

bool has_matrix_shaders(const Matrices& matrices);
bool uses_matrices(const gpu::Kernel& kernel);
const Shader& shader_of(const gpu::Kernel& kernel, const Matrices& matrices);
/// By their ids.
std::vector<std::int32_t> constants_of(const gpu::Kernel& kernel, const Matrices& matrices);
/// In chunks of 16 bytes.
int shared_chunks(const gpu::Kernel& kernel);

}  // namespace tandem::vulkan
