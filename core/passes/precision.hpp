// The layers that stay in float32 when a whole network is asked to run in 16 bits.
#pragma once

#include <tandem/config.hpp>

#include "graph/graph.hpp"

namespace tandem::passes {

/// Takes the `precision` hint from the products (Conv, ConvTranspose, Gemm and MatMul) that 16 bits
/// would spoil: those that work out an index or a condition and, in f16, those whose factors or
/// result can leave its range. A plugin cannot know this, since it sees only its own partition.
void exempt_fragile_layers(graph::Graph& graph, Precision precision);

}  // namespace tandem::passes
