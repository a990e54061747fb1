// The choice of a device for each layer.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tandem/config.hpp>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::backends {
class Device;
class Registry;
}  // namespace tandem::backends

namespace tandem::plan {

using DevicePtr = std::shared_ptr<backends::Device>;

struct Choice {
  DevicePtr device;
  /// Layers that share a number other than 0 must stay in one partition.
  std::uint32_t group = 0;
  std::string reason;
  std::vector<std::string> warnings;
};

/// One for each node. Pins come first, then the layers' own hints, then the first listed device
/// that takes the layer.
std::vector<Choice> place(const graph::Graph& graph, const Config& config,
                          backends::Registry& registry);

}  // namespace tandem::plan
