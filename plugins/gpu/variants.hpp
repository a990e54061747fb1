// The ways to launch a batch of steps, and a model of how long each takes.
#pragma once

#include <cmath>
#include <compare>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "gpu/limits.hpp"
#include "gpu/steps.hpp"
#include "gpu/tiles.hpp"

namespace tandem::gpu {

/// Independent steps that one kernel computes in one launch. The first one names the kernel.
using Batch = std::vector<Step>;

/// All that a kernel's code depends on.
struct Kernel {
  std::size_t local_bytes() const;
  /// The file in kernels/ that it starts from. Each plugin has its own "staged".
  std::string source_name() const;
  bool changes_its_job() const {
    return chained || engine != Engine::kDirect ||
           (tile != nullptr && tile->engine != Engine::kDirect);
  }
  /// Equal for the kernels whose levels can be one launch, and null unless it is chained.
  const Tile* chain() const;
  /// Makes it handle what the other does, as one kernel must for all the levels of a chain.
  void widen_to(const Kernel& other);
  auto operator<=>(const Kernel&) const = default;

  Kind kind = Kind::kMap;
  const Tile* tile = nullptr;
  int threads = 1;
  int lanes = 1;  ///< Work-items that share one reduction.
  bool half = false;
  bool general = true;
  bool gated = false;  ///< Never together with `general`, which covers it.
  bool bytes = false;
  bool quantises = false;  ///< Of a routine in a launch of its own.
  bool with_split = false;
  bool with_pooling = false;
  bool half_products = false;  ///< Of a direct product, as is the next.
  bool weight_image = false;
  bool with_depthwise = false;
  bool strips = false;
  int strip_side = 3;    ///< Or kAnyStripSide.
  bool chained = false;  ///< One launch computes a run of batches, each waiting for the one before.
  bool with_rows = false;  ///< The chain also holds maps, reductions and normalisations.
  bool with_excitation = false;
  int omitted = 0;  ///< The bits of job.h for the code that it lacks.

  // Of attention, in a kernel of its own or in a chain. See scores.kernel.
  int head = 0;  ///< 0 if the kernel has none.
  int queries = 0;
  Engine engine = Engine::kDirect;
  bool warpgroups = false;
  bool shares_keys = false;  ///< Its warps read the keys and the values from local memory.
};

/// They are few, so a list is the quickest to search.
using BuiltKernels = std::vector<Kernel>;

struct Variant {
  /// As profiles and tuning files have it.
  std::string name() const;

  Kernel kernel;
  int splits =
      1;  ///< Work-groups that share the depth of the deepest product, or warps that share keys.
  double estimate_ns = 0;
};

/// The variants that a batch may use, the best first.
using Variants = std::vector<Variant>;

/// Whether work-items had better share each of its windows.
inline bool is_wide_pool(const Job& pooling) { return pooling.depth >= 32; }

/// Of bounds on a time.
inline double smooth_maximum(double a, double b, double c = 0) {
  return std::cbrt(a * a * a + b * b * b + c * c * c);
}

/// Fills in how a job is cut into work-groups, and returns their number.
int cut_into_groups(Job& job, Kind kind, const Variant& variant, int deepest);
int deepest_product(const Batch& batch);

/// Those that the limits allow, the most promising first. If the batch can use the `wanted` tile,
/// they all do. With `built`, only those that need no other kernel.
Variants variants(const Batch& batch, bool half, const Limits& limits, const Tile* wanted,
                  const BuiltKernels* built = nullptr);

/// One variant for each batch, with the least time in all. Batches depend on each other only in
/// that a chain saves a launch while it keeps its tile.
std::vector<Variant> cheapest_sequence(std::span<const Variants* const> batches,
                                       const Catalogue& costs);

}  // namespace tandem::gpu
