#include "placement/whole_layers.hpp"

#include <algorithm>

#include "backends/registry.hpp"
#include "base/log.hpp"
#include "graph/decomposition.hpp"
#include "placement/layer_names.hpp"
#include "placement/placer.hpp"

namespace tandem::placement {
namespace {

using Claimants = std::vector<std::shared_ptr<backends::Device>>;

Claimants allowed_devices(const Config& config, backends::Registry& registry) {
  Claimants devices = config.devices.empty() ? registry.default_devices() : Claimants();
  for (const std::string& name : config.devices) devices.push_back(registry.find(name));
  for (const Pin& pin : config.pins) {
    const auto device = find_allowed(pin.device, title_of(pin), config, registry);
    if (std::ranges::count(devices, device) == 0) devices.push_back(device);
  }
  return devices;
}

/// Unmarks the layers that the device takes whole.
void let_claim(const backends::Device& device, const backends::AbiGraph& graph,
               std::vector<bool>& marked) {
  try {
    const std::vector<backends::Answer> answers = device.query(graph);
    for (std::size_t id = 0; id < marked.size(); ++id)
      marked[id] = marked[id] && !answers[id].supported;
  } catch (const backends::DeviceFailure& failure) {
    // The planner asks it again, and then reports the failure or goes on without it.
    log_warning(failure.what());
  }
}

/// Marks the layers of which a pin or a precision names a part, and not the whole.
void mark_named_parts(const graph::Graph& graph, const Config& config, std::vector<bool>& marked) {
  std::vector<std::string> patterns;
  patterns.reserve(config.pins.size() + config.layer_precisions.size());
  for (const Pin& pin : config.pins) patterns.push_back(pin.pattern);
  for (const LayerPrecision& rule : config.layer_precisions) patterns.push_back(rule.pattern);
  if (patterns.empty()) return;
  graph::Graph parts = graph;
  const std::vector<graph::NodeId> origins = graph::decompose_all(parts);
  for (graph::NodeId id = 0; id < origins.size(); ++id) {
    const std::string& whole = graph.nodes[origins[id]].name;
    if (parts.nodes[id].name == whole) continue;
    for (const std::string& pattern : patterns) {
      if (matches_a_name(pattern, {parts.nodes[id].name}) && !matches_a_name(pattern, {whole}))
        marked[origins[id]] = true;
    }
  }
}

}  // namespace

bool decompose_unclaimed(graph::Graph& graph, const Config& config, backends::Registry& registry) {
  std::vector<bool> marked(graph.nodes.size());
  for (graph::NodeId id = 0; id < marked.size(); ++id)
    marked[id] = graph::has_decomposition(graph.nodes[id]);
  const auto is_any_marked = [&] { return std::ranges::count(marked, true) != 0; };
  if (!is_any_marked()) return false;

  Claimants devices = allowed_devices(config, registry);
  const auto is_reference = [](const auto& device) { return backends::is_reference(*device); };
  if (!std::ranges::all_of(devices, is_reference)) std::erase_if(devices, is_reference);
  {
    const backends::AbiGraph abi(graph);
    for (const auto& device : devices) {
      if (is_any_marked()) let_claim(*device, abi, marked);
    }
  }
  mark_named_parts(graph, config, marked);
  if (!is_any_marked()) return false;
  graph::decompose(graph, marked);
  return true;
}

}  // namespace tandem::placement
