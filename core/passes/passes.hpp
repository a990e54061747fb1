// Rewrites that help every device. Fusion is left to the plugins.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::passes {

/// Drops the layers and values that no output depends on.
void remove_dead_code(graph::Graph& graph);

/// If this is a core layer that reads only constants, makes its one output a constant and says so.
/// Shape arithmetic on open sizes gives a generated value instead. Quantised weights are left as
/// they are, for compute_in_integers and keep_blocks_packed.
bool fold_node(graph::Graph& graph, graph::NodeId id);
/// Does that for every layer, and for those weights too, and drops those layers.
void fold_constants(graph::Graph& graph);

/// If this layer reads only short lists of sizes, some of them open, makes its output one and says
/// so. fold_node calls it for a layer whose shape and attributes are fixed.
bool fold_sizes(graph::Graph& graph, graph::NodeId id);
/// The content of a value that depends only on constants and sizes, which this pins. It lets any
/// operator take part in shape arithmetic, at the price of a graph for each size.
std::optional<graph::Constant> pinned_content(const graph::Graph& graph, graph::ValueId value);
/// Fixes the shapes, attributes and generated values that guards have left no freedom.
void settle_sizes(graph::Graph& graph);

/// Replaces float layers between Dequantize and Quantize by the quantised operators.
void compute_in_integers(graph::Graph& graph);

/// Makes a MatMul, a Gemm or a Gather read weights by blocks as they are stored.
void keep_blocks_packed(graph::Graph& graph);

/// Quantises a tensor once where several layers quantise it dynamically.
void share_dynamic_quantisation(graph::Graph& graph);

/// Folds batch norm, and Add or Mul by a constant for each channel, into the weights and bias of
/// the convolution or matrix product before it. Weights that layers share get one scaled copy at
/// most.
void fold_channel_scaling(graph::Graph& graph);

/// Joins chains of transposes and reshapes, drops those that change nothing, and folds zero padding
/// into the convolution after it.
void cancel_rearrangements(graph::Graph& graph);

/// Replaces the formulas of Gelu, HardSwish and LayerNormalization by those operators.
void recognise_formulas(graph::Graph& graph);

/// Folds slices and constant factors into the weights of the MatMul before them. Where that
/// would copy shared weights it leaves them, and takes the factor out of a Gemm too.
void fold_into_projections(graph::Graph& graph);

/// Weights times one factor for each index of their first or last axis, or one for all. It scales
/// when it is read, so that no second copy of the weights is kept.
graph::Constant scaled(const graph::Constant& weights, const std::vector<double>& scale,
                       bool channels_first);

/// All the passes above.
void optimise(graph::Graph& graph);

/// Whether these layers may become one. That one takes the name of the last.
using MayJoin = std::function<bool(const std::vector<graph::Node>& parts)>;

/// These replace the layers that exporters write for Attention and for RMSNormalization by those
/// operators. They undo a decomposition, and so are no part of `optimise`.
void recognise_attention(graph::Graph& graph, const MayJoin& may_join);
void recognise_rms_norms(graph::Graph& graph, const MayJoin& may_join);

}  // namespace tandem::passes
