#include "passes/caches.hpp"

#include <numeric>
#include <optional>
#include <utility>

namespace tandem::passes {
namespace {

/// The layer that joins a cache with new positions, and the value of those.
struct Appending {
  graph::NodeId node;
  graph::ValueId added;
};

std::optional<Appending> find_appending(const graph::Graph& graph, const CachePorts& cache) {
  const graph::ValueId past = graph.inputs[cache.input].value;
  const graph::ValueId present = graph.outputs[cache.output].value;
  for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    const auto output = std::ranges::find(node.outputs, present);
    if (output == node.outputs.end()) continue;
    if (node.is("Concat") && node.inputs.size() == 2 && node.inputs[0] == past &&
        std::cmp_equal(node.get<std::int64_t>("axis"), cache.axis)) {
      return Appending{id, node.inputs[1]};
    }
    // Outputs 1 and 2 are inputs 4 and 5, followed by inputs 1 and 2.
    const std::size_t index = output - node.outputs.begin();
    if (node.is("Attention") && index != 0 && node.inputs[index + 3] == past && cache.axis == 2)
      return Appending{id, node.inputs[index]};
  }
  return {};
}

/// Reorders the elements of `value`, which keeps its shape, to or from the order that has `axis`
/// outermost. The layers answer to the pins of `beside`, if there is one.
graph::ValueId reorder(graph::Graph& graph, graph::ValueId value, std::size_t axis, bool to_stored,
                       const std::string& name, const graph::Node* beside) {
  if (graph.values[value].is_empty()) return value;
  const auto add = [&](const char* op, const char* attribute, graph::Attribute content) {
    graph::Node node{name + "/" + op, op, {value}, {{attribute, std::move(content)}}};
    if (beside != nullptr) {
      node.merged_names = beside->merged_names;
      node.merged_names.push_back(beside->name);
    }
    value = graph.add_node(std::move(node));
  };
  const graph::Dims dims = graph.values[value].dims();
  graph::Ints order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  const auto position = static_cast<std::ptrdiff_t>(axis);
  std::rotate(order.begin(), order.begin() + (to_stored ? position : 1),
              order.begin() + position + 1);
  if (!to_stored) {
    graph::Dims stored = dims;
    std::rotate(stored.begin(), stored.begin() + position, stored.begin() + position + 1);
    add("Reshape", "shape", stored);
  }
  add("Transpose", "perm", order);
  if (to_stored) add("Reshape", "shape", dims);
  return value;
}

}  // namespace

bool only_appends(const graph::Graph& graph, const CachePorts& cache) {
  return find_appending(graph, cache).has_value();
}

void store_caches_by_position(graph::Graph& graph, std::span<const CachePorts> caches) {
  std::vector<std::optional<Appending>> appendings;
  appendings.reserve(caches.size());
  for (const CachePorts& cache : caches) appendings.push_back(find_appending(graph, cache));
  std::vector<graph::ValueId> read_as(graph.values.size());
  std::iota(read_as.begin(), read_as.end(), 0);
  std::vector<graph::Node> layers = std::exchange(graph.nodes, {});
  const auto joiner = [&](std::size_t i) {
    return appendings[i] ? &layers[appendings[i]->node] : nullptr;
  };

  for (std::size_t i = 0; i < caches.size(); ++i) {
    const graph::Port& port = graph.inputs[caches[i].input];
    read_as[port.value] = reorder(graph, port.value, caches[i].axis, false, port.name, joiner(i));
  }
  for (graph::Port& port : graph.outputs) port.value = read_as[port.value];
  const auto store = [&](std::size_t i, graph::ValueId value) {
    graph::Port& port = graph.outputs[caches[i].output];
    if (appendings[i]) port.name += kAppendedSuffix;
    port.value = reorder(graph, value, caches[i].axis, true, port.name, joiner(i));
  };
  for (graph::NodeId id = 0; id < layers.size(); ++id) {
    for (graph::ValueId& input : graph.nodes.emplace_back(layers[id]).inputs) {
      if (input != graph::kNoValue) input = read_as[input];
    }
    // Next to their layer, so that the new positions need not stay in a device's memory.
    for (std::size_t i = 0; i < caches.size(); ++i) {
      if (const auto& found = appendings[i]; found && found->node == id)
        store(i, read_as[found->added]);
    }
  }
  for (std::size_t i = 0; i < caches.size(); ++i) {
    if (!appendings[i]) store(i, graph.outputs[caches[i].output].value);
  }
}

}  // namespace tandem::passes
