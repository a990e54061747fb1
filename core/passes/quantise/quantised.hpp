// What the passes for quantised graphs share.
#pragma once

#include <optional>
#include <vector>

#include "graph/quantisation.hpp"
#include "passes/rewriter.hpp"

namespace tandem::passes {

struct Quantised {
  graph::ValueId value = graph::kNoValue;
  graph::Grid grid;
};

/// The 8-bit tensor, with one scale, of which `value` is the Dequantize.
std::optional<Quantised> dequantised(const Rewriter& graph, graph::ValueId value);

/// A Conv, a MatMul, or a Gemm without factors.
bool is_plain_product(const graph::Node& node);

/// A QConv or QMatMul that is not in the graph yet, and lacks its requantisation.
struct IntegerProduct {
  graph::Node node;
  std::vector<float> scales;  ///< Of its sums, for each output channel.
};

/// For a Conv, Gemm or MatMul of dequantised tensors, if its bias can be an integer and its sums
/// cannot overflow. To those ends its results may be off by `slack`.
std::optional<IntegerProduct> as_integer_product(Rewriter& graph, const graph::Node& node,
                                                 float slack);

void sink_dequantize(graph::Graph& graph);
/// Products whose results no Quantize takes keep their int32 sums, which are then scaled.
void sum_in_integers(graph::Graph& graph);

}  // namespace tandem::passes
