// The ways to launch a batch of steps, and a model of how long each takes.
#pragma once

#include <compare>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "gpu/limits.hpp"
#include "gpu/steps.hpp"

namespace tandem::gpu {

/// Independent steps that one kernel computes in one launch. The first one names the kernel.
using Batch = std::vector<Step>;

enum class Engine {
  kDirect,  ///< No local memory.
  kStaged,  ///< Through local memory.
  kMatrix   ///< Through local memory, to the matrix units.
};

/// A work-group's part of a product, and a work-item's part of that.
struct Tile {
  int threads() const { return rows / item_rows * (columns / item_columns) * slices; }
  std::size_t local_bytes(bool ring = true) const;
  std::string name() const;

  Engine engine;
  int rows, columns, depth;
  int item_rows, item_columns;
  int slices;  ///< Groups of work-items that share the depth.
  int stages;
  bool chains;  ///< Suits the small layers that gain from a chained launch.

  // The model's figures, in nanoseconds on one compute unit of an H200.
  float step_cost;     ///< What a step of `depth` takes from a busy unit.
  float fixed_cost;    ///< The same for the start and the epilogue.
  float step_latency;  ///< A step, when the work-group has the unit to itself.
};

std::span<const Tile> tiles();

/// All that a kernel's code depends on.
struct Kernel {
  std::size_t local_bytes(bool ring = true) const;
  auto operator<=>(const Kernel&) const = default;

  Kind kind = Kind::kMap;
  const Tile* tile = nullptr;
  int threads = 1;
  int lanes = 1;  ///< Work-items that share one reduction.
  bool half = false;
  bool general = true;
  bool with_split = false;
  bool with_pooling = false;
  bool with_depthwise = false;
  bool strips = false;
  bool chained = false;  ///< One launch computes a run of batches, each waiting for the one before.
};

struct Variant {
  /// As profiles and tuning files have it.
  std::string name() const;

  Kernel kernel;
  int splits = 1;  ///< Work-groups that share the depth of the deepest product.
  double estimate_ns = 0;
};

/// Fills in how a job is cut into work-groups, and returns their number.
int cut_into_groups(Job& job, Kind kind, const Variant& variant, int deepest);
int deepest_product(const Batch& batch);

/// Those that the limits allow, the most promising first. If the batch can use the `wanted` tile,
/// they all do.
std::vector<Variant> variants(const Batch& batch, bool half, const Limits& limits,
                              const Tile* wanted);

}  // namespace tandem::gpu
