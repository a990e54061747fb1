// Folds residual additions and activations into the layers that feed them.
#pragma once

#include <vector>

#include "gpu/layer.hpp"

namespace tandem::gpu {

/// The graph's layers, each after those whose outputs it reads.
std::vector<Layer> fused_layers(const sdk::Graph& graph);

/// For each value, how often it is read; being an output of the graph counts as once.
std::vector<int> count_readers(const sdk::Graph& graph, const std::vector<Layer>& layers);

}  // namespace tandem::gpu
