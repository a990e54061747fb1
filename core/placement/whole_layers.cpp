#include "placement/whole_layers.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "backends/registry.hpp"
#include "base/fail.hpp"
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
    for (const DevicePtr& device : devices_of(pin, config, registry)) {
      if (std::ranges::count(devices, device) == 0) devices.push_back(device);
    }
  }
  return devices;
}

bool is_built_in(const std::shared_ptr<backends::Device>& device) {
  const std::string plugin = device->name().substr(0, device->name().find(':'));
  constexpr std::array<std::string_view, 5> kOwn{"x86", "neon", "reference", "opencl", "vulkan"};
  return std::ranges::count(kOwn, plugin) != 0;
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

std::vector<bool> find_declined(const backends::Device& device, const graph::Graph& graph) {
  std::vector<bool> declined(graph.nodes.size(), true);
  let_claim(device, backends::AbiGraph(graph), declined);
  return declined;
}

/// The names of the products and reductions that the device takes.
std::set<std::string> find_taken_sums(const backends::Device& device, const graph::Graph& graph) {
  const std::vector<bool> declined = find_declined(device, graph);
  std::set<std::string> names;
  for (graph::NodeId id = 0; id < declined.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    if (!declined[id] && (node.has(graph::Trait::kProduct) || node.has(graph::Trait::kReduces)))
      names.insert(node.name);
  }
  return names;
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

std::set<std::string> find_unwelcome(const graph::Graph& joined, const graph::Graph& apart,
                                     const Config& config, backends::Registry& registry) {
  std::vector<bool> is_taken(joined.nodes.size());
  std::vector<bool> is_missed(joined.nodes.size());
  for (const auto& device : allowed_devices(config, registry)) {
    if (backends::is_reference(*device)) continue;
    const std::vector<bool> declined = find_declined(*device, joined);
    std::optional<std::set<std::string>> sums;
    for (graph::NodeId id = 0; id < declined.size(); ++id) {
      if (!declined[id]) is_taken[id] = true;
      if (!declined[id] || !graph::has_decomposition(joined.nodes[id])) continue;
      if (!sums) sums = find_taken_sums(*device, apart);
      const auto is_sum = [&](const std::string& name) { return sums->contains(name); };
      const graph::Node& node = joined.nodes[id];
      if (is_sum(node.name) || std::ranges::any_of(node.merged_names, is_sum)) is_missed[id] = true;
    }
  }
  std::set<std::string> names;
  for (graph::NodeId id = 0; id < joined.nodes.size(); ++id) {
    const graph::Node& node = joined.nodes[id];
    if (!graph::has_decomposition(node) || (is_taken[id] && !is_missed[id])) continue;
    names.insert(node.name);
    names.insert(node.merged_names.begin(), node.merged_names.end());
  }
  return names;
}

bool may_take_custom_operators(const Config& config, backends::Registry& registry) {
  return !std::ranges::all_of(allowed_devices(config, registry), is_built_in);
}

graph::ResultRule result_rule(const Config& config, backends::Registry& registry) {
  Claimants devices = allowed_devices(config, registry);
  std::erase_if(devices, is_built_in);
  return [devices](const graph::Graph& question) -> std::optional<std::vector<TensorInfo>> {
    const backends::AbiGraph abi(question);
    for (const auto& device : devices) {
      std::string refusal;
      if (auto results = device->describe_results(abi, refusal)) return results;
      log_debug(fmt::format("{} does not describe the results of layer '{}': {}", device->name(),
                            question.nodes[0].name, refusal));
    }
    return std::nullopt;
  };
}

std::set<std::string> find_claimed(const graph::Graph& graph, const std::set<std::string>& offered,
                                   const Config& config, backends::Registry& registry) {
  const auto pins_allow = [&](const std::string& layer, const DevicePtr& device) {
    bool is_allowed = true;
    for (const Pin& pin : config.pins) {
      if (pin.pattern.starts_with(layer + "/")) return false;
      if (matches_a_name(pin.pattern, {layer}))
        is_allowed = devices_of(pin, config, registry) == std::vector{device};
    }
    return is_allowed;
  };
  const backends::AbiGraph abi(graph);
  std::set<std::string> claimed;
  for (const auto& device : allowed_devices(config, registry)) {
    if (is_built_in(device)) continue;
    std::vector<bool> declined(graph.nodes.size(), true);
    let_claim(*device, abi, declined);
    for (graph::NodeId id = 0; id < declined.size(); ++id) {
      const std::string& name = graph.nodes[id].name;
      if (!declined[id] && offered.contains(name) && pins_allow(name, device)) claimed.insert(name);
    }
  }
  return claimed;
}

}  // namespace tandem::placement
