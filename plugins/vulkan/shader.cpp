#include "shader.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "gpu/routines.hpp"

namespace tandem::vulkan {
namespace {

using gpu::Engine;
using gpu::Kind;

#include "shaders.inc"

constexpr int kChunkBytes = 16;
constexpr int kParkedChunks = 11;

bool uses_matrices(const gpu::Kernel& kernel) {
  return (kernel.tile != nullptr ? kernel.tile->engine : kernel.engine) == Engine::kMatrix;
}

std::string shader_name(const gpu::Kernel& kernel, const Matrices& matrices) {
  if (kernel.kind == Kind::kMap && kernel.chained) return "litmus";
  if (kernel.kind == Kind::kAttention) return kernel.source_name();
  return (uses_matrices(kernel) ? "matrix_" + matrices.extension : kernel.source_name()) +
         (kernel.bytes ? "_8bit" : "") + (kernel.half_products ? "_16bit" : "") +
         (kernel.chained ? "_chained" : "");
}

const Shader& shader_named(const std::string& name) {
  const Shader* shader = std::ranges::find(kShaders, name, &Shader::name);
  if (shader == std::end(kShaders)) throw sdk::Unsupported("there is no shader '" + name + "'");
  return *shader;
}

int shared_chunks(const gpu::Kernel& kernel, int stages) {
  if (kernel.tile == nullptr) return static_cast<int>(kernel.local_bytes() / kChunkBytes);
  const gpu::Tile& tile = *kernel.tile;
  if (tile.engine == Engine::kDirect) return 0;
  // As staged.glsl and add_slices lay them out.
  const int stage = (tile.rows + tile.columns) * tile.depth / tile.chunk() + tile.rows +
                    (uses_matrices(kernel) ? tile.columns : 0);
  const int slices = tile.slices > 1 ? tile.slices * tile.rows * tile.columns / 4 : 0;
  return std::max({stages * stage + kParkedChunks, slices, 2 * kernel.threads,
                   static_cast<int>(gpu::routine_bytes(kernel) / kChunkBytes)});
}

}  // namespace

bool has_matrix_shaders(const Matrices& matrices) {
  return std::ranges::count(kShaders, "matrix_" + matrices.extension, &Shader::name) > 0;
}

Recipe recipe_of(const gpu::Kernel& kernel, const Hardware& hardware, bool skips_acquire) {
  // A second stage saves one of a step's two barriers.
  const std::size_t room = hardware.limits.local_bytes / kChunkBytes;
  const int stages = std::cmp_less_equal(shared_chunks(kernel, 2), room) ? 2 : 1;
  std::vector<std::int32_t> constants{kernel.threads, kernel.threads, kernel.lanes,
                                      std::max(shared_chunks(kernel, stages), 1)};
  for (const bool flag :
       {kernel.half, kernel.general, kernel.strips, kernel.kind == Kind::kDepthwise,
        kernel.kind == Kind::kWinogradIn, kernel.with_split, kernel.with_pooling,
        kernel.with_depthwise, hardware.driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY,
        kernel.chained && skips_acquire, kernel.gated}) {
    constants.push_back(flag ? 1 : 0);
  }
  constants.push_back(kernel.strip_side);
  // Every constant needs a value that gives its arrays a size.
  const gpu::Tile tile =
      kernel.tile != nullptr ? *kernel.tile : gpu::Tile{Engine::kDirect, 16, 16, 16, 2, 4, 1};
  const bool attends = kernel.head > 0;
  constants.insert(constants.end(), {tile.rows, tile.columns, tile.depth, tile.item_rows,
                                     tile.item_columns, tile.slices, stages, hardware.matrices.side,
                                     kernel.with_rows ? 1 : 0, attends ? kernel.head : 32,
                                     attends ? kernel.queries : 2, kernel.with_excitation ? 1 : 0});
  constants.insert(constants.end(), {kernel.omitted, kernel.quantises ? 1 : 0});
  const std::string name = shader_name(kernel, hardware.matrices);
  const bool is_compact =
      hardware.limits.family != gpu::Family::kOther && !kernel.changes_its_job();
  const bool mixes_dots = hardware.limits.family == gpu::Family::kAdreno && name == "direct_8bit";
  const char* form = hardware.is_basic ? "_basic"
                     : mixes_dots      ? "_mixed"
                     : is_compact      ? "_compact"
                                       : "";
  return {shader_named(name + form), std::move(constants),
          uses_matrices(kernel) ? hardware.matrices.subgroup : 0,
          name + ' ' + gpu::Variant{kernel}.name()};
}

Recipe move_recipe() { return {shader_named("move"), {kMoveThreads}, 0, "move"}; }

std::size_t shared_bytes(const gpu::Kernel& kernel) {
  return shared_chunks(kernel, 1) * std::size_t{kChunkBytes};
}

}  // namespace tandem::vulkan
