#include "passes/passes.hpp"

#include <algorithm>

namespace tandem::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::NodeId;
using graph::ValueId;

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  inputs.reserve(graph.inputs.size());
  for (const graph::Port& port : graph.inputs) inputs.push_back(port.value);
  for (const graph::Port& port : graph.outputs) {
    outputs.push_back(port.value);
    needed[port.value] = true;
  }

  std::vector<NodeId> live;
  const auto is_computed_for_a_reader = [&](ValueId id) {
    return needed[id] && !graph.values[id].constant;
  };
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.outputs, is_computed_for_a_reader)) {
      graph.removed_layers.push_back(node.name);
      std::ranges::copy(node.merged_names, std::back_inserter(graph.removed_layers));
      continue;
    }
    live.push_back(id);
    for (const ValueId input : node.inputs) {
      if (input != graph::kNoValue) needed[input] = true;
    }
  }
  std::ranges::reverse(live);

  Graph kept = graph::extract(graph, live, inputs, outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) graph.inputs[i].value = kept.inputs[i].value;
  for (std::size_t i = 0; i < outputs.size(); ++i) graph.outputs[i].value = kept.outputs[i].value;
  graph.values = std::move(kept.values);
  graph.nodes = std::move(kept.nodes);
}

void optimise(Graph& graph) {
  remove_dead_code(graph);
  compute_in_integers(graph);
  fold_constants(graph);
  cancel_rearrangements(graph);
  recognise_formulas(graph);
  fold_channel_scaling(graph);
  fold_into_projections(graph);
}

}  // namespace tandem::passes
