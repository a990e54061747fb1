// Computing with the reference plugin, which spares core a second copy of every operator.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::backends {

/// Runs a graph that reads only constants. `results` has the memory for each of its outputs.
void evaluate_on_reference(const graph::Graph& graph, const std::vector<std::byte*>& results);

/// Changes whenever those results may.
const std::string& reference_build();

}  // namespace tandem::backends
