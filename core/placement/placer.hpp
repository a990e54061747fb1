// A device for each layer, from the settings and from what the devices take. Nothing is measured.
#pragma once

#include <string>
#include <tandem/config.hpp>
#include <vector>

#include "graph/graph.hpp"
#include "partition/choice.hpp"
#include "placement/conditions.hpp"

namespace tandem::backends {
class Registry;
}  // namespace tandem::backends

namespace tandem::placement {

using partition::Choice;
using partition::DevicePtr;

/// Where the planner or a saved plan wants the layers.
struct Preference {
  std::vector<DevicePtr> devices;  ///< One for each node, or none. Null leaves a node open.
  std::string reason;
  /// A saved plan comes before hints, and a layer that it cannot place goes beside a neighbour.
  bool is_saved = false;
  bool reports_gaps = true;               ///< Layers that such a plan does not name.
  std::vector<Plan::Sharing> sharings{};  ///< One for each node, or none.

  /// Takes a device's name, shares in their notation, or "" for each node.
  void set_placement(const std::vector<std::string>& texts, backends::Registry& registry);
};

/// Throws unless the device exists and the config's list allows it. `setting` is who names it.
DevicePtr find_allowed(const std::string& device, const std::string& setting, const Config& config,
                       backends::Registry& registry);

/// The same for each device of a pin, which may state shares.
std::vector<DevicePtr> devices_of(const Pin& pin, const Config& config,
                                  backends::Registry& registry);

/// The device's name, or the shares in their notation.
std::string placement_text(const Choice& choice);
std::string placement_text(const Plan::Layer& layer);

/// How messages name these settings.
std::string title_of(const Pin& pin);
std::string title_of(const LayerPrecision& rule);

/// One for each node. Pins come first, then the layers' own hints, then the preference, then the
/// first listed device that takes the layer.
std::vector<Choice> place(const graph::Graph& graph, const Config& config,
                          backends::Registry& registry, const Preference& preference = {},
                          const Conditions& conditions = {});

}  // namespace tandem::placement
