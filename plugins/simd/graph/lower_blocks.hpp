// Chooses the steps for the layers whose weights are quantised by blocks.
#pragma once

#include <functional>

#include "simd/graph/tensor_places.hpp"

namespace tandem::simd {

/// How a step takes in layers that come later in the graph.
struct LaterLayers {
  std::function<bool(size_t index)> is_ready;
  std::function<const Layer&(size_t index)> take;
};

/// One step computes this BlockMatMul, those that share its input, and the product of two of them.
void lower_block_products(const CpuGraph& graph, TensorPlaces& tensors, Schedule& schedule,
                          const Layer& layer, const LaterLayers& later);
void lower_block_gather(TensorPlaces& tensors, Schedule& schedule, const Layer& layer);

}  // namespace tandem::simd
