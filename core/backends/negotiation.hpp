// Offering a device each layer whole, and the layer's decomposition if the device declines.
#pragma once

#include <vector>

#include "backends/device.hpp"
#include "graph/graph.hpp"

namespace tandem::backends {

/// One answer for each node. A layer that the device takes in parts costs the sum of those.
std::vector<Answer> offer_layers(const Device& device, const AbiGraph& graph);

/// Puts a graph whose layers the device accepted into the form in which it accepted them, ready to
/// compile. Gives for each node of that form the node that it came from. Values keep their ids.
std::vector<graph::NodeId> decompose_declined(const Device& device, graph::Graph& graph);

}  // namespace tandem::backends
