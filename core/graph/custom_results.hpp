// The types and shapes of a custom operator's results, where only a plugin can tell them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph {

/// Gets a graph of one custom node, whose outputs have no type or shape, and gives those. Unset if
/// it does not know the operator. Safe from several threads.
using ResultRule = std::function<std::optional<std::vector<TensorInfo>>(const Graph&)>;

/// What a ResultRule is asked about a node of `graph`, at the sample sizes.
Graph question_about(const Graph& graph, const Node& node, std::size_t output_count);

/// Values with only a type and sizes. If an input is open, the rule is asked for each new shape.
std::vector<Value> infer_custom_results(const Graph& graph, const Node& node,
                                        std::size_t output_count, const ResultRule& rule);

}  // namespace tandem::graph
