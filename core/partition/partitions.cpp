// Layers of one device share a partition when they wait for the same layers of other devices, and
// the same layers of other devices wait for them. Such a merge delays nobody, so branches overlap
// as far as the placement allows. Nor can it make a cycle: a layer on a path between two members
// would be waited for by one and not by the other.

#include "partition/partitions.hpp"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <boost/dynamic_bitset.hpp>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/reverse_graph.hpp>
#include <boost/graph/topological_sort.hpp>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "backends/device.hpp"
#include "base/fail.hpp"

namespace tandem::partition {
namespace {

using graph::NodeId;
using graph::ValueId;

/// A device computes a partition in one precision, so each precision counts as a device here.
using Place = std::pair<DevicePtr, std::string>;

Place place_of(const graph::Node& node, const Choice& choice) {
  const auto precision = node.hints.find("precision");
  return {choice.device, precision == node.hints.end() ? "" : precision->second};
}

constexpr std::size_t kNoLabel = SIZE_MAX;

struct Unit {
  Place place;
  std::vector<NodeId> nodes;
};

using UnitGraph = boost::adjacency_list<boost::setS, boost::vecS, boost::bidirectionalS, Unit>;
using UnitSet = boost::dynamic_bitset<>;

/// The graph in which nodes with the same label are one vertex. Labels are below the node count.
UnitGraph contract(const graph::Graph& graph, const graph::Uses& uses,
                   const std::vector<Choice>& choices, const std::vector<std::size_t>& labels) {
  UnitGraph units;
  std::vector<std::size_t> vertex_of(labels.size(), SIZE_MAX);
  for (NodeId id = 0; id < labels.size(); ++id) {
    std::size_t& vertex = vertex_of[labels[id]];
    if (vertex == SIZE_MAX)
      vertex = boost::add_vertex({place_of(graph.nodes[id], choices[id]), {}}, units);
    units[vertex].nodes.push_back(id);
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input == graph::kNoValue || uses.producer[input] == graph::kNoNode) continue;
      const std::size_t source = vertex_of[labels[uses.producer[input]]];
      if (source != vertex) boost::add_edge(source, vertex, units);
    }
  }
  return units;
}

std::vector<std::size_t> running_order(const UnitGraph& units) {
  // Sorting the reversed graph keeps the order of the layers wherever that is possible.
  std::vector<std::size_t> order;
  auto reversed = boost::make_reverse_graph(units);
  boost::topological_sort(reversed, std::back_inserter(order));
  return order;
}

template <class Iterator>
auto each(const std::pair<Iterator, Iterator>& ends) {
  return boost::make_iterator_range(ends);
}

/// For each unit, the units of other devices that it can be reached from along `sources`. Only
/// units at a border between devices get a bit, since they decide the rest.
template <class Sources>
std::vector<UnitSet> foreign_sources(const UnitGraph& units, const std::vector<std::size_t>& order,
                                     const Sources& sources) {
  std::map<std::size_t, std::size_t> bit_of;
  for (const std::size_t unit : order) {
    for (const std::size_t source : sources(unit)) {
      if (units[source].place != units[unit].place) bit_of.try_emplace(source, bit_of.size());
    }
  }
  std::vector<UnitSet> reached(order.size(), UnitSet(bit_of.size()));
  for (const std::size_t unit : order) {
    for (const std::size_t source : sources(unit)) {
      reached[unit] |= reached[source];
      if (const auto bit = bit_of.find(source); bit != bit_of.end()) reached[unit].set(bit->second);
    }
  }
  std::map<Place, UnitSet> own;
  for (const auto& [unit, bit] : bit_of) {
    own.try_emplace(units[unit].place, bit_of.size()).first->second.set(bit);
  }
  for (const std::size_t unit : order) {
    if (const auto bits = own.find(units[unit].place); bits != own.end()) {
      reached[unit] -= bits->second;
    }
  }
  return reached;
}

std::vector<std::size_t> label_by_group(const std::vector<Choice>& choices) {
  std::vector<std::size_t> labels(choices.size());
  std::map<std::uint32_t, std::size_t> first_member;
  for (std::size_t id = 0; id < choices.size(); ++id) {
    const std::uint32_t group = choices[id].group;
    labels[id] = group == 0 ? id : first_member.try_emplace(group, id).first->second;
  }
  return labels;
}

/// A language model starts with a little arithmetic on positions and masks, which GPUs leave to the
/// CPU. Waiting for that costs them less than the partitions that would spare it. So these layers
/// become one unit, which the others count as done. Gives their labels, or kNoLabel.
std::vector<std::size_t> label_prelude(const graph::Graph& graph, const graph::Uses& uses,
                                       const std::vector<Choice>& choices) {
  std::vector<std::size_t> labels(choices.size(), kNoLabel);
  const auto has_buffers = [](const Choice& choice) { return !choice.device->has_host_memory(); };
  if (std::ranges::none_of(choices, has_buffers)) return labels;
  const auto is_early_index = [&](ValueId id) {
    if (id == graph::kNoValue || graph.values[id].constant) return true;
    return is_index(graph.values[id].type) &&
           (uses.producer[id] == graph::kNoNode || labels[uses.producer[id]] != kNoLabel);
  };
  std::size_t first = kNoLabel;
  for (NodeId id = 0; id < choices.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    if (has_buffers(choices[id]) || choices[id].group != 0 || !node.domain.empty() ||
        !std::ranges::all_of(node.inputs, is_early_index))
      continue;
    if (first == kNoLabel) first = id;
    if (place_of(node, choices[id]) == place_of(graph.nodes[first], choices[first]))
      labels[id] = first;
  }
  return labels;
}

std::vector<std::size_t> label_by_waits(UnitGraph units, const std::vector<std::size_t>& prelude) {
  for (const std::size_t unit : each(boost::vertices(units))) {
    if (prelude[units[unit].nodes[0]] != kNoLabel) boost::clear_vertex(unit, units);
  }
  std::vector<std::size_t> order = running_order(units);
  auto waits_for = foreign_sources(units, order, [&](std::size_t unit) {
    return each(boost::inv_adjacent_vertices(unit, units));
  });
  std::ranges::reverse(order);
  auto awaited_by = foreign_sources(
      units, order, [&](std::size_t unit) { return each(boost::adjacent_vertices(unit, units)); });

  std::vector<std::size_t> labels = prelude;
  using Waits = std::tuple<Place, UnitSet, UnitSet>;
  std::unordered_map<Waits, std::size_t, boost::hash<Waits>> classes;
  for (const std::size_t unit : order) {
    const NodeId first = units[unit].nodes[0];
    if (prelude[first] != kNoLabel) continue;
    const auto entry = classes.try_emplace(
        {units[unit].place, std::move(waits_for[unit]), std::move(awaited_by[unit])}, first);
    for (const NodeId id : units[unit].nodes) labels[id] = entry.first->second;
  }
  return labels;
}

[[noreturn]] void reject_groups(const std::vector<Choice>& choices) {
  std::set<std::string> grouping;
  for (const Choice& choice : choices) {
    if (choice.group != 0) grouping.insert(choice.device->name());
  }
  fail(
      "{}: claims a group of layers that cannot run as one, since a layer outside lies between "
      "them",
      join(grouping));
}

}  // namespace

Edge edge_of(const graph::Graph& graph, const graph::Uses& uses, const std::vector<NodeId>& nodes) {
  const auto is_outside = [&](NodeId id) { return !std::ranges::binary_search(nodes, id); };
  Edge edge;
  std::set<ValueId> seen;
  for (const NodeId id : nodes) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input == graph::kNoValue || graph.values[input].constant) continue;
      if (is_outside(uses.producer[input]) && seen.insert(input).second)
        edge.inputs.push_back(input);
    }
    for (const ValueId output : graph.nodes[id].outputs) {
      if (uses.is_output[output] || std::ranges::any_of(uses.readers[output], is_outside)) {
        edge.outputs.push_back(output);
      }
    }
  }
  return edge;
}

std::vector<Partition> partition(const graph::Graph& graph, const std::vector<Choice>& choices) {
  const graph::Uses uses(graph);
  std::vector<std::size_t> labels = label_by_group(choices);
  try {
    labels =
        label_by_waits(contract(graph, uses, choices, labels), label_prelude(graph, uses, choices));
  } catch (const boost::not_a_dag&) {
    reject_groups(choices);
  }

  const UnitGraph merged = contract(graph, uses, choices, labels);
  std::vector<std::size_t> position(boost::num_vertices(merged));
  std::vector<Partition> partitions;
  for (const std::size_t unit : running_order(merged)) {
    position[unit] = partitions.size();
    const std::vector<NodeId>& nodes = merged[unit].nodes;
    Partition& added = partitions.emplace_back(
        Partition{merged[unit].place.first, nodes, edge_of(graph, uses, nodes)});
    for (const std::size_t source : each(boost::inv_adjacent_vertices(unit, merged))) {
      added.after.push_back(position[source]);
    }
    std::ranges::sort(added.after);
  }
  return partitions;
}

}  // namespace tandem::partition
