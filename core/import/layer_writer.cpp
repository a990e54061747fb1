#include "import/layer_writer.hpp"

#include <algorithm>
#include <span>

namespace tandem {

using graph::ValueId;

std::string UniqueNames::claim(const std::string& wanted) {
  std::size_t& uses = uses_[wanted];
  if (++uses == 1) return wanted;
  for (;; ++uses) {
    std::string numbered = wanted + "_" + std::to_string(uses);
    if (uses_.emplace(numbered, 1).second) return numbered;
  }
}

LayerWriter::LayerWriter(graph::Graph& graph, UniqueNames& names, std::string name)
    : graph_(graph), names_(names), name_(std::move(name)), first_node_(graph.nodes.size()) {}

ValueId LayerWriter::add(std::string op, std::vector<ValueId> inputs,
                         graph::Attributes attributes) {
  return graph_.add_node({name_, std::move(op), std::move(inputs), std::move(attributes)});
}

ValueId LayerWriter::scalar(float value) {
  Tensor content(DataType::kFloat32, {});
  content.values<float>()[0] = value;
  return graph_.add_constant(name_ + "/constant", graph::Constant(content));
}

ValueId LayerWriter::reshape(ValueId value, const Shape& shape) {
  return graph_.values[value].shape == shape ? value : add("Reshape", {value}, {{"shape", shape}});
}

ValueId LayerWriter::scale(ValueId value, float factor) {
  return factor == 1 ? value : add("Mul", {value, scalar(factor)});
}

void LayerWriter::finish() {
  const auto nodes = std::span(graph_.nodes).subspan(first_node_);
  if (nodes.empty()) {
    graph_.removed_layers.push_back(name_);
    return;
  }
  auto computing = std::ranges::find_if(
      nodes, [](const graph::Node& node) { return !node.is("Reshape") && !node.is("Transpose"); });
  if (computing == nodes.end()) computing = std::ranges::find(nodes, "Transpose", &graph::Node::op);
  const graph::Node& principal = computing == nodes.end() ? nodes.back() : *computing;
  for (graph::Node& node : nodes) {
    if (&node != &principal) {
      node.name = names_.claim(name_ + "/" + node.op);
      node.merged_names = {name_};
    }
    // The layer's result is the last node's, and keeps the layer's name.
    if (&node != &nodes.back())
      graph_.values[node.outputs[0]].name = &node == &principal ? name_ + "/" + node.op : node.name;
  }
}

}  // namespace tandem
