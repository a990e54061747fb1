// Rewrites that help every device. Fusion is left to the plugins.
#pragma once

#include "graph/graph.hpp"

namespace tandem::passes {

/// Drops the layers and values that no output depends on.
void remove_dead_code(graph::Graph& graph);

/// If this is a core layer that reads only constants, makes its output a constant and says so.
bool fold_node(graph::Graph& graph, graph::NodeId id);
/// Does that for every layer, and drops those layers.
void fold_constants(graph::Graph& graph);

/// Folds batch norm, and Add or Mul by a constant for each channel, into the weights and bias of
/// the convolution or matrix product before it.
void fold_channel_scaling(graph::Graph& graph);

/// Joins chains of transposes, and drops transposes and reshapes that change nothing.
void cancel_rearrangements(graph::Graph& graph);

/// All of the above.
void optimise(graph::Graph& graph);

}  // namespace tandem::passes
