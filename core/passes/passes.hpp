// Rewrites that help every device. Fusion is left to the plugins.
#pragma once

#include <functional>

#include "graph/graph.hpp"

namespace tandem::backends {
class Device;
}

namespace tandem::passes {

/// Drops the layers and values that no output depends on.
void remove_dead_code(graph::Graph& graph);

/// Computes each core layer that reads only constants. `reference` is asked for only if needed.
void fold_constants(graph::Graph& graph, const std::function<backends::Device&()>& reference);

/// Folds batch norm, and Add or Mul by a constant for each channel, into the weights and bias of
/// the convolution or matrix product before it.
void fold_channel_scaling(graph::Graph& graph);

/// Joins chains of transposes, and drops transposes and reshapes that change nothing.
void cancel_rearrangements(graph::Graph& graph);

/// All of the above.
void optimise(graph::Graph& graph, const std::function<backends::Device&()>& reference);

}  // namespace tandem::passes
