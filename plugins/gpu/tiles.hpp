// The tiles that each plugin's kernels have, and what they and their launches cost.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace tandem::gpu {

enum class Engine {
  kDirect,  ///< No local memory.
  kStaged,  ///< Through local memory.
  kMatrix   ///< Through local memory, to the matrix units.
};

constexpr const char* name_of(Engine engine) {
  return engine == Engine::kDirect ? "direct" : engine == Engine::kStaged ? "staged" : "matrix";
}

/// A work-group's part of a product, and a work-item's part of that.
struct Tile {
  constexpr int threads() const { return rows / item_rows * (columns / item_columns) * slices; }
  /// The steps of the depth in 16 bytes.
  constexpr int chunk() const { return (engine == Engine::kMatrix ? 8 : 4) * packing; }
  std::size_t local_bytes() const;
  std::string name() const;

  Engine engine;
  int rows, columns, depth;
  int item_rows, item_columns;
  int slices;  ///< Groups of work-items that share the depth.
  int stages;
  /// In a chain, how many work-groups a compute unit takes together; 0 if it does not suit one.
  int places;

  // The model's figures, in nanoseconds on one compute unit of an H200.
  float step_cost;     ///< What a step of `depth` takes from a busy unit.
  float fixed_cost;    ///< The same for the start and the epilogue.
  float step_latency;  ///< A step, when the work-group has the unit to itself.

  bool warpgroups = false;  ///< Of kMatrix: it needs Limits::warpgroups.
  /// It has few registers, so that more work-groups share a chain's depthwise convolutions. It
  /// takes only those, pooling and products, with no activation but a clamp.
  bool is_light = false;
  int packing = 1;  ///< In an 8-bit tile, how many steps take the place of a float or a half.
};

/// The times are in nanoseconds, fitted to an exhaustive tuning on an H200. benchmarks/networks.py
/// says of which networks.
struct Catalogue {
  std::span<const Tile> tiles;
  std::span<const Tile> byte_tiles;  ///< The 8-bit form of each, under the same name.
  double launch_ns;
  double cold_start_ns;   ///< Beyond a repeated launch, since its code and table are in no cache.
  double chain_start_ns;  ///< The same, and the launch, which the times of its levels leave out.
  double level_ns;
  double late_group_ns;  ///< For each round of a level's groups after the first.
  double split_ns;
  double queued_group_ns;  ///< On matrix units, for each round that finds no place at the start.
};

extern const Catalogue kOpenClCatalogue;
extern const Catalogue kVulkanCatalogue;

}  // namespace tandem::gpu
