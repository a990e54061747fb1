// The table of core operators: each one's checks, shape rule and work estimate.
#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph {

std::vector<std::string_view> core_operators();

/// Normalises the node's attributes, checks it, and gives its output's type and shape.
Value infer_output(const Graph& graph, Node& node);

/// Arithmetic operations in one run; 0 for a custom operator.
double estimate_work(const Graph& graph, const Node& node);

}  // namespace tandem::graph
