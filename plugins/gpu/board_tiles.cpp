#include "gpu/board_tiles.hpp"

#include <algorithm>

namespace tandem::gpu {
namespace {

/// An Adreno pairs up the waves of a larger work-group, which halves a work-item's registers.
constexpr int kBoardThreads = 64;
constexpr double kUnsuitedFactor = 10;

// Guesses from data sheets: a launch or a byte against a desktop's, and for one compute unit, the
// instructions of single work-items in a nanosecond and the work-items that keep it busy.
constexpr double kBoardSlowness = 8;
constexpr double kInstructionsPerNs = 32;
constexpr double kBusyItems = 512;
// In instructions of a work-item.
constexpr double kLoadInstructions = 6;
constexpr double kCornerInstructions = 30;
constexpr double kStoreInstructions = 40;

/// Whole tiles, whose work-items may be too few to hide the waits for memory.
double estimate_on_board(const Batch& batch, const Variant& variant, const Limits& limits) {
  const Tile& tile = *variant.kernel.tile;
  const double turn = 4.0 * tile.item_rows * tile.item_columns +
                      kLoadInstructions * (tile.item_rows + tile.item_columns);
  double items = 0;
  double instructions = 0;
  for (const Step& step : batch) {
    if (step.kind != Kind::kProduct) continue;
    Job job = step.job;
    const double own =
        1.0 * cut_into_groups(job, step.kind, variant, deepest_product(batch)) * tile.threads();
    const double taps = 1.0 * job.depth / job.channels.value;
    items += own;
    instructions += own * (turn * job.steps_per_split * tile.depth / (4 * tile.packing) +
                           tile.item_rows * (taps * kCornerInstructions + kStoreInstructions));
  }
  const double idleness = std::max(kBusyItems * limits.compute_units / items, 1.0);
  return kBoardSlowness * limits.catalogue->launch_ns +
         idleness * instructions / kInstructionsPerNs / limits.compute_units;
}

}  // namespace

bool suits_board(const Kernel& kernel, const Limits& limits) {
  if (limits.family == Family::kOther) return true;
  if (kernel.threads != kBoardThreads) return false;
  switch (kernel.kind) {
    case Kind::kProduct: {
      // Spelling a dot product out takes registers.
      const int most_rows = kernel.bytes && limits.family != Family::kAdreno ? 2 : 4;
      return kernel.tile->engine == Engine::kDirect && kernel.tile->item_columns == 4 &&
             kernel.tile->item_rows <= most_rows;
    }
    case Kind::kAttention: return kernel.engine == Engine::kDirect;
    case Kind::kMap:
    case Kind::kRows: return !kernel.strips;
    case Kind::kPool:
    case Kind::kDepthwise:
      return !kernel.strips ||
             (limits.family == Family::kAdreno && kernel.strip_side == 3 && !kernel.general);
    default: return true;
  }
}

void use_board_features(Kernel& kernel, const Batch& batch, const Limits& limits) {
  if (kernel.tile->engine != Engine::kDirect) return;
  kernel.half_products = limits.half_arithmetic && kernel.half && kernel.tile->item_columns == 4;
  kernel.weight_image =
      limits.weight_images && std::ranges::all_of(batch, [](const Step& step) {
        return step.kind != Kind::kProduct || step.job.operands[kWeights].space == kConstants;
      });
}

void estimate_for_board(Variants& list, const Batch& batch, const Limits& limits) {
  if (limits.family == Family::kOther) return;
  for (Variant& variant : list) {
    variant.estimate_ns = variant.kernel.tile != nullptr ? estimate_on_board(batch, variant, limits)
                                                         : kBoardSlowness * variant.estimate_ns;
  }
  double slowest_suited = 0;
  for (const Variant& variant : list) {
    if (suits_board(variant.kernel, limits))
      slowest_suited = std::max(slowest_suited, variant.estimate_ns);
  }
  for (Variant& variant : list) {
    if (!suits_board(variant.kernel, limits))
      variant.estimate_ns = slowest_suited + kUnsuitedFactor * variant.estimate_ns;
  }
}

}  // namespace tandem::gpu
