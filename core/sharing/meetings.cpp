// The usual partitioning ends a partition wherever a value leaves it, which would cut a divided
// graph into several for each meeting. Here the nodes get phases instead, and a value crosses
// between devices only from one phase to a later one. So the groups cannot form a cycle.

#include <map>

#include "sharing/rewrite.hpp"

namespace tandem::sharing {

std::vector<bool> find_preliminaries(const graph::Graph& graph, const graph::Uses& uses) {
  std::vector<bool> found;
  found.reserve(graph.nodes.size());
  for (const graph::Node& node : graph.nodes) {
    found.push_back(!is_heavy(node) && std::ranges::all_of(node.inputs, [&](graph::ValueId input) {
      return input == graph::kNoValue || uses.producer[input] == graph::kNoNode ||
             found[uses.producer[input]];
    }));
  }
  return found;
}

void group_between_meetings(const DividedGraph& divided, std::vector<partition::Choice>& choices) {
  using graph::NodeId;
  // A plugin's own groups must stay whole.
  if (std::ranges::any_of(choices, [](const partition::Choice& c) { return c.group != 0; })) return;
  const std::vector<graph::Node>& nodes = divided.graph.nodes;
  const graph::Uses uses(divided.graph);
  const auto place_of = [&](NodeId id) {
    const auto hint = nodes[id].hints.find("precision");
    return std::pair(choices[id].device.get(),
                     hint == nodes[id].hints.end() ? std::string_view() : hint->second);
  };
  const auto is_next_part = [&](NodeId id) {
    return id < nodes.size() && divided.origins[id].layer == divided.origins[id - 1].layer &&
           divided.origins[id].portion > 0 && divided.origins[id - 1].portion > 0;
  };

  // The parts of a layer share a phase. Otherwise a device that needs nothing at a meeting would
  // hand over its border only at the next.
  std::vector<std::uint32_t> phases(nodes.size());
  for (NodeId first = 0, end = 0; first < nodes.size(); first = end) {
    std::uint32_t phase = 0;
    do {
      for (const graph::ValueId input : nodes[end].inputs) {
        const NodeId source = input == graph::kNoValue ? graph::kNoNode : uses.producer[input];
        if (source != graph::kNoNode)
          phase = std::max(phase, phases[source] + (place_of(source) == place_of(end) ? 0 : 1));
      }
    } while (is_next_part(++end));
    std::fill(phases.begin() + first, phases.begin() + end, phase);
  }

  // What only prepares data waits for its readers, so that it need not be stored.
  const std::vector<bool> is_preliminary = find_preliminaries(divided.graph, uses);
  const std::uint32_t last = std::ranges::max(phases);
  for (auto id = static_cast<NodeId>(nodes.size()); id-- > 0;) {
    if (!is_preliminary[id] && !is_view(nodes[id]) && divided.origins[id].portion > 0) continue;
    std::uint32_t latest = last;
    for (const graph::ValueId output : nodes[id].outputs) {
      for (const NodeId reader : uses.readers[output])
        latest = std::min(latest, phases[place_of(reader) == place_of(id) ? reader : id]);
    }
    phases[id] = latest;
  }

  std::map<std::pair<std::uint32_t, decltype(place_of(0))>, std::uint32_t> groups;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    choices[id].group =
        groups.try_emplace({phases[id], place_of(id)}, groups.size() + 1).first->second;
  }
}

}  // namespace tandem::sharing
