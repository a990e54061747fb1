// Which layers stay whole for the planner, and which give way to their decompositions.
#pragma once

#include <tandem/config.hpp>

#include "graph/graph.hpp"

namespace tandem::backends {
class Registry;
}

namespace tandem::placement {

/// Decomposes the layers that no allowed device but `reference` takes whole, and those with a part
/// that a setting names. Their parts can then be rewritten and placed like any other layer. Says
/// whether there were any. If `reference` is the only device, it gets its layers whole.
bool decompose_unclaimed(graph::Graph& graph, const Config& config, backends::Registry& registry);

}  // namespace tandem::placement
