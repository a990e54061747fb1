#include "placement/shared_layers.hpp"

#include "placement/placer.hpp"
#include "sharing/rewrite.hpp"

namespace tandem::placement {
namespace {

bool is_shared(const Choice& choice) { return !choice.sharing.shares.empty(); }

std::vector<Choice> place_parts(const sharing::DividedGraph& divided, Config config,
                                backends::Registry& registry) {
  config.pins.clear();
  Preference preference{{}, "its share", true, false};
  for (const std::string& device : divided.devices)
    preference.devices.push_back(registry.find(device));
  return place(divided.graph, config, registry, preference);
}

}  // namespace

Placement arrange(const graph::Graph& graph, std::vector<Choice> choices, const Config& config,
                  backends::Registry& registry) {
  if (std::ranges::none_of(choices, is_shared)) {
    partition::Partitioning schedule = partition::schedule(graph, choices);
    return {std::move(choices), std::move(schedule)};
  }
  std::set<std::string> in_host_memory;
  for (const Choice& choice : choices) {
    if (choice.device->has_host_memory()) in_host_memory.insert(choice.device->name());
    for (const Plan::Share& share : choice.sharing.shares) {
      if (registry.find(share.device)->has_host_memory()) in_host_memory.insert(share.device);
    }
  }
  sharing::DividedGraph divided =
      sharing::rewrite(graph, sharing::divide(graph, choices), in_host_memory);
  std::vector<Choice> parts = place_parts(divided, config, registry);
  for (graph::NodeId id = 0; id < parts.size(); ++id) {
    if (parts[id].device->name() == divided.devices[id]) continue;
    std::vector<std::string>& warnings = choices[divided.origins[id].layer].warnings;
    for (const std::string& warning : parts[id].warnings) {
      if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
    }
  }
  sharing::group_between_meetings(divided, parts);
  partition::Partitioning schedule =
      partition::schedule(divided.graph, parts, std::move(divided.origins));
  return {std::move(choices), std::move(schedule), nullptr,
          std::make_shared<const graph::Graph>(std::move(divided.graph))};
}

StepsByDevice steps_of_whole_layers(StepsByDevice steps, const Placement& placement) {
  if (!placement.parts) return steps;
  for (auto& [device, list] : steps) {
    std::erase_if(list, [&](const backends::StepTime& step) {
      return std::ranges::any_of(step.nodes, [&](graph::NodeId id) {
        return is_shared(placement.choices[placement.schedule.origins[id].layer]);
      });
    });
    for (backends::StepTime& step : list) {
      for (graph::NodeId& id : step.nodes) id = placement.schedule.origins[id].layer;
    }
  }
  std::erase_if(steps, [](const auto& entry) {
    return std::ranges::all_of(entry.second, [](const auto& step) { return step.nodes.empty(); });
  });
  return steps;
}

graph::Graph at_sample_sizes(graph::Graph graph) {
  graph.symbols.reset();
  for (graph::Value& value : graph.values) value.open_dims.clear();
  for (graph::Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (const auto* open = std::get_if<graph::OpenInts>(&attribute))
        attribute = graph::Ints(open->sample);
    }
  }
  return graph;
}

}  // namespace tandem::placement
