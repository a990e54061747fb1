// The shape rules that the operator table refers to. Each normalises the node's attributes, throws
// if the node is invalid, and gives the output's shape.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph::rules {

using Shapes = std::vector<Shape>;

Shape conv(Node& node, const Shapes& inputs);
Shape conv_transpose(Node& node, const Shapes& inputs);
Shape pool(Node& node, const Shapes& inputs);
Shape gemm(Node& node, const Shapes& inputs);
Shape mat_mul(Node& node, const Shapes& inputs);
Shape lrn(Node& node, const Shapes& inputs);
Shape batch_norm(Node& node, const Shapes& inputs);
Shape unary(Node& node, const Shapes& inputs);
Shape gelu(Node& node, const Shapes& inputs);
Shape broadcast(Node& node, const Shapes& inputs);
Shape concat(Node& node, const Shapes& inputs);
Shape reshape(Node& node, const Shapes& inputs);
Shape transpose(Node& node, const Shapes& inputs);
Shape softmax(Node& node, const Shapes& inputs);
Shape layer_norm(Node& node, const Shapes& inputs);
Shape reduce(Node& node, const Shapes& inputs);
Shape top_k(Node& node, const Shapes& inputs);
Shape expand(Node& node, const Shapes& inputs);
Shape slice(Node& node, const Shapes& inputs);
Shape pad(Node& node, const Shapes& inputs);
Shape gather(Node& node, const Shapes& inputs);
Shape gather_elements(Node& node, const Shapes& inputs);
Shape resize(Node& node, const Shapes& inputs);

}  // namespace tandem::graph::rules
