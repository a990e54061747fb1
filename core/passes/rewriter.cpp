#include "passes/rewriter.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/elements.hpp"
#include "graph/symbols.hpp"
#include "passes/passes.hpp"

namespace tandem::passes {

using graph::Node;
using graph::ValueId;

Rewriter::Rewriter(graph::Graph& graph)
    : graph_(graph),
      producers_(graph.values.size(), graph::kNoNode),
      readers_(graph.values.size()) {
  for (const graph::Port& port : graph.outputs) readers_[port.value] = 1;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != graph::kNoValue) ++readers_[input];
    }
  }
}

void Rewriter::apply(graph::Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  std::vector<ValueId> same_as(graph.values.size());
  std::iota(same_as.begin(), same_as.end(), 0);
  bool changed = false;
  std::vector<Node> old_nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(old_nodes.size());
  for (Node& node : old_nodes) {
    for (ValueId& input : node.inputs) {
      if (input != graph::kNoValue) input = same_as[input];
    }
    if (graph.symbols) graph.symbols->enter_layer(node.name);
    const std::size_t known_values = graph.values.size();
    const bool has_one_result = node.domain.empty() && node.outputs.size() == 1;
    const auto stand_in = has_one_result ? rule(rewriter, node) : std::nullopt;
    if (stand_in) {
      const ValueId output = node.outputs[0];
      same_as[output] = *stand_in;
      if (*stand_in >= known_values) {
        graph.values[*stand_in].name = graph.values[output].name;
        rewriter.readers_[*stand_in] = rewriter.readers_[output];
      } else {
        // An upper bound, which is safe: rules ask whether there is only one reader.
        rewriter.readers_[*stand_in] += rewriter.readers_[output];
      }
      changed = true;
    }
    // A replaced node stays for now, so that it is recorded as removed with the other dead code.
    for (const ValueId output : node.outputs) rewriter.producers_[output] = graph.nodes.size();
    graph.nodes.push_back(std::move(node));
  }
  if (!changed) return;
  for (graph::Port& port : graph.outputs) port.value = same_as[port.value];
  remove_dead_code(graph);
  rewriter.make_names_unique();
}

void Rewriter::make_names_unique() {
  std::unordered_map<std::string, std::size_t> users;
  for (const Node& node : graph_.nodes) ++users[node.name];
  std::unordered_set<std::string> alive;
  for (Node& node : graph_.nodes) {
    alive.insert(node.name);
    alive.insert(node.merged_names.begin(), node.merged_names.end());
    if (users[node.name] == 1) continue;
    --users[node.name];
    node.merged_names.push_back(node.name);
    do {
      node.name += "/" + node.op;
    } while (!users.emplace(node.name, 1).second);
  }
  std::erase_if(graph_.removed_layers,
                [&](const std::string& name) { return alive.contains(name); });
}

std::optional<float> Rewriter::scalar(ValueId value) const {
  const auto& constant = graph_.values[value].constant;
  if (!constant || constant->type() != DataType::kFloat32 ||
      element_count(constant->shape()) != 1) {
    return {};
  }
  return constant->read().values<float>()[0];
}

std::optional<Node> Rewriter::producer(ValueId value, std::string_view op) const {
  if (producers_[value] == graph::kNoNode) return {};
  const Node& node = graph_.nodes[producers_[value]];
  if (!node.is(op.empty() ? node.op : op)) return {};
  return node;
}

void Rewriter::note_values() {
  producers_.resize(graph_.values.size(), graph::kNoNode);
  readers_.resize(graph_.values.size(), 1);
}

ValueId Rewriter::add(const Node& original, std::string op, std::vector<ValueId> inputs,
                      graph::Attributes attributes) {
  Node node = original;
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  const ValueId output = graph_.add_node(std::move(node));
  note_values();
  if (fold_node(graph_, graph_.nodes.size() - 1)) {
    graph_.nodes.pop_back();
  } else {
    for (const ValueId id : graph_.nodes.back().outputs) producers_[id] = graph_.nodes.size() - 1;
  }
  return output;
}

ValueId Rewriter::reshape(const Node& original, ValueId value, const graph::Dims& shape) {
  if (surely_equal(dims(value), shape)) return value;
  return add(original, "Reshape", {value}, {{"shape", shape}});
}

ValueId Rewriter::add_constant(const std::string& name, const graph::Constant& constant) {
  const ValueId value = graph_.add_constant(name, constant);
  note_values();
  return value;
}

void Rewriter::absorb(const Node& part) {
  std::vector<std::string>& names = graph_.nodes.back().merged_names;
  names.push_back(part.name);
  std::ranges::copy(part.merged_names, std::back_inserter(names));
}

}  // namespace tandem::passes
