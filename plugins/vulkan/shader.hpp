// The compiled shaders, and the constants that make a kernel of one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/variants.hpp"
#include "hardware.hpp"

namespace tandem::vulkan {

struct Shader {
  std::string_view name;
  std::span<const std::uint32_t> code;
};

/// The push constants of dialect.glsl.
struct Arguments {
  VkDeviceAddress arena, constants, input, output, jobs, owners, counters;
  std::int32_t skipped_groups;
  std::array<std::int32_t, gpu::kMaxJobsPerLevel> first_groups;
};

/// The buffers of each binding in descriptors.glsl, and their sum.
constexpr std::array<std::uint32_t, 3> kBindingSizes{4, 1, 1};
constexpr std::uint32_t kBoundBuffers = 6;

/// The push constants of move.comp.
struct Move {
  VkDeviceAddress from, to;
  std::uint32_t words, filling;
};

constexpr int kMoveThreads = 128;

/// All that a pipeline is built from.
struct Recipe {
  const Shader& shader;
  std::vector<std::int32_t> constants;  ///< By their ids.
  std::uint32_t subgroup = 0;           ///< The size that it needs, if any.
  std::string name;
};

bool has_matrix_shaders(const Matrices& matrices);
/// `skips_acquire` matters only to a chained kernel.
Recipe recipe_of(const gpu::Kernel& kernel, const Hardware& hardware, bool skips_acquire);
Recipe move_recipe();
/// The least that it can do with.
std::size_t shared_bytes(const gpu::Kernel& kernel);

}  // namespace tandem::vulkan
