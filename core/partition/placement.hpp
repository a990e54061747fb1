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

namespace tandem::partition {

using DevicePtr = std::shared_ptr<backends::Device>;

struct Choice {
  DevicePtr device;
  /// Layers that share a number other than 0 must stay in one partition.
  std::uint32_t group = 0;
  bool is_fixed = false;  ///< By a pin or a hint, so the planner leaves it.
  std::string reason;
  std::vector<std::string> warnings;
};

/// Where the planner or a saved plan wants the layers.
struct Preference {
  std::vector<DevicePtr> devices;  ///< One for each node, or none. Null leaves a node open.
  std::string reason;
  /// A saved plan comes before hints, and a layer that it cannot place is reported.
  bool is_saved = false;
};

/// Throws unless the device exists and the config's list allows it. `setting` is who names it.
DevicePtr find_allowed(const std::string& device, const std::string& setting, const Config& config,
                       backends::Registry& registry);

/// How messages name these settings.
std::string title_of(const Pin& pin);
std::string title_of(const LayerPrecision& rule);

/// One for each node. Pins come first, then the layers' own hints, then the preference, then the
/// first listed device that takes the layer.
std::vector<Choice> place(const graph::Graph& graph, const Config& config,
                          backends::Registry& registry, const Preference& preference = {});

}  // namespace tandem::partition
