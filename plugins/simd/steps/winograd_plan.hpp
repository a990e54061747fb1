// Chooses between a plain GEMM and the Winograd variants for a convolution, by estimated time.
#pragma once

#include <optional>

#include "simd/steps/geometry.hpp"

namespace tandem::simd {

struct WinogradPlan {
  /// An axis with one tap has the transform F(1, 1), whose functions are null.
  const WinogradTransform* y;
  const WinogradTransform* x;
  /// Each cell of stride x stride pixels becomes one pixel, which leaves a stride of 1.
  bool folded;
  size_t channels;  ///< A group's inputs, after folding.
  size_t tile_rows;
  size_t tile_columns;
  size_t tiles;
  /// How many blocks of tiles go from input to output on their own, each past all the weights. With
  /// none, the two transforms and the products are a phase each, and threads divide the weights.
  size_t tile_blocks;
  size_t weight_floats;
  double cost_ns;  ///< With all threads at work.

  size_t points() const { return y->points * x->points; }
};

/// Which of an image's extents change from run to run.
struct OpenImage {
  bool height = false;
  bool width = false;
};

/// With the transforms given, since the weights have been packed for them.
WinogradPlan plan_winograd(const Schedule& schedule, const ConvolutionShape& shape,
                           const WinogradTransform* y, const WinogradTransform* x);

/// The cheapest plan, if any applies. Each float of its weights costs `ns_per_weight` extra.
std::optional<WinogradPlan> plan_winograd(const Schedule& schedule, const ConvolutionShape& shape,
                                          double ns_per_weight = 0, OpenImage open = {});

}  // namespace tandem::simd
