// Choosing layers by a glob over the names that the user knows.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph {

/// Throws if the model never had such a layer. `context` names the setting in messages.
std::vector<NodeId> match_layers(const Graph& graph, const std::string& pattern,
                                 const std::string& context, bool warns_if_folded);

/// Whether it matches a layer that runs.
bool matches_a_layer(const Graph& graph, const std::string& pattern);

}  // namespace tandem::graph
