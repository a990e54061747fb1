#include "graph/decomposition.hpp"

#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"

namespace tandem::graph {
namespace {

/// Makes the parts write the layer's own outputs in place of `results`, and drops those values.
void take_over_outputs(Graph& graph, std::span<Node> parts, ValueId first_new,
                       const std::vector<ValueId>& results, const std::vector<ValueId>& outputs) {
  std::vector<ValueId> renumbered(graph.values.size() - first_new, kNoValue);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results.at(i) < first_new ||
        graph.values[results[i]].shape != graph.values[outputs[i]].shape)
      fail("its decomposition does not compute output {}", i);
    renumbered[results[i] - first_new] = outputs[i];
  }
  ValueId next = first_new;
  for (ValueId id = first_new; id < graph.values.size(); ++id) {
    if (renumbered[id - first_new] != kNoValue) continue;
    if (next != id) graph.values[next] = std::move(graph.values[id]);
    renumbered[id - first_new] = next++;
  }
  graph.values.resize(next);
  for (Node& part : parts) {
    for (auto* list : {&part.inputs, &part.outputs}) {
      for (ValueId& id : *list) id = id < first_new ? id : renumbered[id - first_new];
    }
  }
}

void name_parts(Graph& graph, std::span<Node> parts, const Node& whole, ValueId first_new,
                std::unordered_set<std::string>& taken) {
  for (Node& part : parts) {
    if (part.outputs[0] == whole.outputs[0]) continue;
    part.merged_names.push_back(whole.name);
    part.name = whole.name + "/" + part.op;
    for (int number = 2; !taken.insert(part.name).second; ++number)
      part.name = fmt::format("{}/{}_{}", whole.name, part.op, number);
    if (part.outputs[0] >= first_new) graph.values[part.outputs[0]].name = part.name;
  }
}

}  // namespace

bool Decomposer::is_zero(ValueId value) const {
  const std::optional<Constant>& constant = graph_.values[value].constant;
  return constant && constant->type() == DataType::kFloat32 &&
         element_count(constant->shape()) == 1 && constant->read().values<float>()[0] == 0;
}

ValueId Decomposer::add(const std::string& op, std::vector<ValueId> inputs, Attributes attributes) {
  Node part = whole_;
  part.op = op;
  part.inputs = std::move(inputs);
  part.attributes = std::move(attributes);
  if (has_decomposition(part)) fail("its decomposition has {}, which is not primitive", op);
  return graph_.add_node(std::move(part));
}

ValueId Decomposer::add_constant(const Constant& constant) {
  return graph_.add_constant(whole_.name + "/constant", constant);
}

ValueId Decomposer::scalar(float number) {
  Tensor content(DataType::kFloat32, {});
  content.values<float>()[0] = number;
  return add_constant(Constant::derived(content));
}

ValueId Decomposer::reshape(ValueId value, const Dims& shape) {
  return surely_equal(dims(value), shape) ? value : add("Reshape", {value}, {{"shape", shape}});
}

bool has_decomposition(const Node& node) {
  const Operator* entry = find_operator(node);
  return entry != nullptr && entry->decomposition != nullptr &&
         (entry->can_decompose == nullptr || entry->can_decompose(node));
}

std::vector<NodeId> decompose(Graph& graph, const std::vector<bool>& marked) {
  std::vector<Node> layers = std::exchange(graph.nodes, {});
  graph.nodes.reserve(layers.size());
  std::unordered_set<std::string> names;
  for (const Node& layer : layers) names.insert(layer.name);
  std::vector<NodeId> origins;
  for (NodeId id = 0; id < layers.size(); ++id) {
    if (marked[id]) {
      const Node& whole = layers[id];
      const auto first_new = static_cast<ValueId>(graph.values.size());
      Decomposer decomposer(graph, whole);
      const std::vector<ValueId> results = find_operator(whole)->decomposition(decomposer, whole);
      const auto parts = std::span(graph.nodes).subspan(origins.size());
      in_context(fmt::format("layer '{}' ({})", whole.name, whole.op),
                 [&] { take_over_outputs(graph, parts, first_new, results, whole.outputs); });
      name_parts(graph, parts, whole, first_new, names);
    } else {
      graph.nodes.push_back(std::move(layers[id]));
    }
    origins.resize(graph.nodes.size(), id);
  }
  return origins;
}

std::vector<NodeId> decompose_all(Graph& graph) {
  std::vector<bool> marked(graph.nodes.size());
  for (NodeId id = 0; id < marked.size(); ++id) marked[id] = has_decomposition(graph.nodes[id]);
  return decompose(graph, marked);
}

}  // namespace tandem::graph
