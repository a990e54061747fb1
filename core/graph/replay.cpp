#include "graph/replay.hpp"

#include <algorithm>

namespace tandem::graph {
namespace {

Graph replay(const Graph& graph, const std::vector<GivenInput>& inputs) {
  const Uses uses(graph);
  Graph copy;
  while (copy.values.size() < graph.values.size()) {
    const auto id = static_cast<ValueId>(copy.values.size());
    const Value& value = graph.values[id];
    if (value.constant) {
      copy.add_constant(value.name, *value.constant);
    } else if (uses.producer[id] == kNoNode) {
      copy.add_input(value.name, value.type, inputs[copy.inputs.size()].dims());
    } else {
      Node node = graph.nodes[uses.producer[id]];
      if (node.is("Reshape") && !value.shape.empty()) {
        Ints shape = value.shape;
        shape[0] = -1;
        node.attributes["shape"] = shape;
      }
      copy.add_node(std::move(node), value.name);
    }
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
