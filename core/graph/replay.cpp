#include "graph/replay.hpp"

#include <algorithm>

namespace tandem::graph {
namespace {

Graph replay(const Graph& graph, const std::vector<GivenInput>& inputs) {
  // A decomposition's parts have higher ids than its result, so the copy is renumbered at the end.
  Graph copy;
  std::vector<ValueId> copies(graph.values.size(), kNoValue);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const Value& value = graph.values[graph.inputs[i].value];
    copies[graph.inputs[i].value] = copy.add_input(value.name, value.type, inputs[i].dims());
  }
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Value& value = graph.values[id];
    if (value.constant) copies[id] = copy.add_constant(value.name, *value.constant);
  }
  for (const Node& original : graph.nodes) {
    const Value& value = graph.values[original.outputs[0]];
    Node node = original;
    for (ValueId& input : node.inputs) input = copies[input];
    if (node.is("Reshape") && !value.shape.empty()) {
      Ints shape = value.shape;
      shape[0] = -1;
      node.attributes["shape"] = shape;
    }
    copy.add_node(std::move(node), value.name);
    for (std::size_t i = 0; i < original.outputs.size(); ++i)
      copies[original.outputs[i]] = copy.nodes.back().outputs[i];
  }

  std::vector<Value> values = graph.values;
  for (ValueId id = 0; id < values.size(); ++id) {
    if (copies[id] != kNoValue) values[id] = std::move(copy.values[copies[id]]);
  }
  copy.values = std::move(values);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i)
    copy.inputs[i].value = graph.inputs[i].value;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    copy.nodes[i].inputs = graph.nodes[i].inputs;
    copy.nodes[i].outputs = graph.nodes[i].outputs;
  }
  for (const Port& port : graph.outputs) copy.add_output(port.name, port.value);
  return copy;
}

}  // namespace

Source replayed(Graph graph, const std::vector<Shape>& declared) {
  Source source{.inputs = graph.describe(graph.inputs),
                .outputs = graph.describe(graph.outputs),
                .decides_a_shape = std::vector<bool>(declared.size())};
  for (std::size_t i = 0; i < declared.size(); ++i) source.inputs[i].shape = declared[i];
  for (TensorInfo& output : source.outputs) std::ranges::fill(output.shape, kOpen);
  for (const Node& node : graph.nodes) source.layer_names.push_back(node.name);
  source.build = [layers = std::move(graph)](const std::vector<GivenInput>& inputs) {
    return replay(layers, inputs);
  };
  return source;
}

}  // namespace tandem::graph
