// The shape rules that the operator table refers to. Each normalises the node's attributes, throws
// if the node is invalid, and gives the output's shape.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph::rules {

using Shapes = std::vector<Shape>;

Shape conv(Node& node, const Shapes& inputs);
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

}  // namespace tandem::graph::rules
