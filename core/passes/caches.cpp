#include "passes/caches.hpp"

#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "graph/generated.hpp"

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

/// Adds layers that answer to the pins of the layer that appends to a cache, if there is one.
struct CacheLayers {
  graph::ValueId add(const char* op, std::vector<graph::ValueId> inputs,
                     graph::Attributes attributes) const {
    graph::Node node{name + "/" + op, op, std::move(inputs), std::move(attributes)};
    if (beside != nullptr) {
      node.merged_names = beside->merged_names;
      node.merged_names.push_back(beside->name);
    }
    return graph.add_node(std::move(node));
  }

  /// From any shape that has the elements of a cache of `dims`, with `axis` outermost.
  graph::ValueId read(graph::ValueId stored, const graph::Dims& dims, std::size_t axis) const {
    const auto position = static_cast<std::ptrdiff_t>(axis);
    graph::Dims outermost = dims;
    std::rotate(outermost.begin(), outermost.begin() + position, outermost.begin() + position + 1);
    return transposed(add("Reshape", {stored}, {{"shape", outermost}}), 1, position);
  }

  /// The reverse, into the shape `dims`.
  graph::ValueId write(graph::ValueId cache, const graph::Dims& dims, std::size_t axis) const {
    const auto position = static_cast<std::ptrdiff_t>(axis);
    return add("Reshape", {transposed(cache, position, position)}, {{"shape", dims}});
  }

  /// Rotates the axes up to `last`, so that `first` becomes the outermost.
  graph::ValueId transposed(graph::ValueId value, std::ptrdiff_t first, std::ptrdiff_t last) const {
    graph::Ints order(graph.values[value].shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + first, order.begin() + last + 1);
    return add("Transpose", {value}, {{"perm", order}});
  }

  graph::Graph& graph;
  std::string name;
  const graph::Node* beside;
};

using Appendings = std::vector<std::optional<Appending>>;
/// Gets a cache's number and a value of it, and gives the value to use in its place.
using Replace = std::function<graph::ValueId(std::size_t, graph::ValueId, const CacheLayers&)>;

Appendings find_appendings(const graph::Graph& graph, std::span<const CachePorts> caches) {
  Appendings appendings;
  appendings.reserve(caches.size());
  for (const CachePorts& cache : caches) appendings.push_back(find_appending(graph, cache));
  return appendings;
}

/// The layers get what `read` makes of each cache's input. Its output becomes what `write` makes of
/// the new positions, or of the whole cache if there is no appending.
void replace_caches(graph::Graph& graph, std::span<const CachePorts> caches,
                    const Appendings& appendings, const Replace& read, const Replace& write) {
  std::vector<graph::ValueId> read_as(graph.values.size());
  std::iota(read_as.begin(), read_as.end(), 0);
  std::vector<graph::Node> layers = std::exchange(graph.nodes, {});
  const auto replace = [&](const Replace& how, std::size_t i, graph::ValueId value,
                           const graph::Port& port) {
    if (graph.values[value].is_empty()) return value;
    return how(i, value,
               {graph, port.name, appendings[i] ? &layers[appendings[i]->node] : nullptr});
  };

  for (std::size_t i = 0; i < caches.size(); ++i) {
    const graph::Port& port = graph.inputs[caches[i].input];
    read_as[port.value] = replace(read, i, port.value, port);
  }
  for (graph::Port& port : graph.outputs) port.value = read_as[port.value];
  std::vector<bool> is_stored(caches.size());
  const auto store = [&](std::size_t i) {
    graph::Port& port = graph.outputs[caches[i].output];
    if (appendings[i]) port.name += kAppendedSuffix;
    port.value =
        replace(write, i, appendings[i] ? read_as[appendings[i]->added] : port.value, port);
    is_stored[i] = true;
  };
  for (const graph::Node& layer : layers) {
    for (graph::ValueId& input : graph.nodes.emplace_back(layer).inputs) {
      if (input != graph::kNoValue) input = read_as[input];
    }
    // Next to their layer, so that the positions need not stay in a device's working memory.
    for (std::size_t i = 0; i < caches.size(); ++i) {
      const graph::ValueId present = graph.outputs[caches[i].output].value;
      if (!is_stored[i] && std::ranges::count(layer.outputs, present) != 0) store(i);
    }
  }
  for (std::size_t i = 0; i < caches.size(); ++i) {
    if (!is_stored[i]) store(i);
  }
}

/// The elements of one position.
graph::Dim width_of(graph::Dims dims, std::size_t axis) {
  dims[axis] = 1;
  return dims.count();
}

}  // namespace

bool only_appends(const graph::Graph& graph, const CachePorts& cache) {
  return find_appending(graph, cache).has_value();
}

void store_caches_by_position(graph::Graph& graph, std::span<const CachePorts> caches) {
  replace_caches(
      graph, caches, find_appendings(graph, caches),
      [&](std::size_t i, graph::ValueId value, const CacheLayers& layers) {
        return layers.read(value, graph.values[value].dims(), caches[i].axis);
      },
      [&](std::size_t i, graph::ValueId value, const CacheLayers& layers) {
        return layers.write(value, graph.values[value].dims(), caches[i].axis);
      });
}

bool can_join(const graph::Graph& graph, std::span<const CachePorts> caches) {
  const auto lengths = [&](const CachePorts& cache) {
    return std::pair(graph.values[graph.inputs[cache.input].value].shape[cache.axis],
                     graph.values[graph.outputs[cache.output].value].shape[cache.axis]);
  };
  return std::ranges::all_of(caches, [&](const CachePorts& cache) {
    return graph.values[graph.inputs[cache.input].value].type == DataType::kFloat32 &&
           lengths(cache) == lengths(caches[0]);
  });
}

void join_caches(graph::Graph& graph, std::span<const CachePorts> caches) {
  const std::string name = "key-value caches";
  const auto past_dims = [&](const CachePorts& cache) {
    return graph.values[graph.inputs[cache.input].value].dims();
  };
  const graph::Dim length = past_dims(caches[0])[caches[0].axis];
  graph::Dims starts{0};
  for (const CachePorts& cache : caches) {
    // The comparison also makes the lengths one size of the graph.
    if (past_dims(cache)[cache.axis] != length) fail("its key-value caches differ in length");
    starts.push_back(starts.back() + width_of(past_dims(cache), cache.axis));
  }
  const std::size_t callers = graph.callers_inputs().size();
  const graph::ValueId past =
      graph.add_input(name, DataType::kFloat32,
                      length == 0 ? graph::Dims{0, 0} : graph::Dims{length, starts.back()});
  std::rotate(graph.inputs.begin() + callers, graph.inputs.end() - 1, graph.inputs.end());

  Appendings appendings = find_appendings(graph, caches);
  const bool appends = std::ranges::all_of(appendings, &std::optional<Appending>::has_value);
  if (!appends) appendings.assign(caches.size(), std::nullopt);
  std::vector<graph::ValueId> rows(caches.size(), graph::kNoValue);
  replace_caches(
      graph, caches, appendings,
      [&](std::size_t i, graph::ValueId value, const CacheLayers& layers) {
        const graph::ValueId part =
            layers.add("Slice", {past},
                       {{"starts", graph::Dims{0, starts[i]}},
                        {"shape", graph::Dims{length, starts[i + 1] - starts[i]}}});
        return layers.read(part, graph.values[value].dims(), caches[i].axis);
      },
      [&](std::size_t i, graph::ValueId value, const CacheLayers& layers) {
        graph::Dims dims = graph.values[value].dims();
        const std::size_t axis = caches[i].axis;
        rows[i] = layers.write(value, {dims[axis], width_of(dims, axis)}, axis);
        dims[axis] = 0;
        return graph::add_empty(graph, layers.name, DataType::kFloat32, dims);
      });

  graph::ValueId joined = graph::kNoValue;
  if (std::ranges::count(rows, graph::kNoValue) == std::ssize(rows)) {
    joined =
        graph::add_empty(graph, name, DataType::kFloat32, {0, length == 0 ? 0 : starts.back()});
  } else if (std::ranges::count(rows, graph::kNoValue) != 0) {
    fail("its key-value caches differ in length");
  } else {
    const graph::Node last = graph.nodes[graph::Uses(graph).producer[rows.back()]];
    joined = CacheLayers{graph, name, &last}.add("Concat", rows, {{"axis", std::int64_t{1}}});
  }
  graph.add_output(appends ? name + std::string(kAppendedSuffix) : name, joined);
}

}  // namespace tandem::passes
