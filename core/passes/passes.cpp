#include "passes/passes.hpp"

#include <algorithm>

namespace tandem::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::ValueId;

/// Moves the values that the ports and nodes use to the front, in the order of their first use.
void drop_unused_values(Graph& graph) {
  std::vector<graph::Value> kept;
  kept.reserve(graph.values.size());
  std::vector<ValueId> renumbered(graph.values.size(), graph::kNoValue);
  const auto keep = [&](ValueId& id) {
    if (id == graph::kNoValue) return;
    if (renumbered[id] == graph::kNoValue) {
      renumbered[id] = static_cast<ValueId>(kept.size());
      kept.push_back(std::move(graph.values[id]));
    }
    id = renumbered[id];
  };
  for (graph::Port& port : graph.inputs) keep(port.value);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, keep);
    std::ranges::for_each(node.outputs, keep);
  }
  for (graph::Port& port : graph.outputs) keep(port.value);
  graph.values = std::move(kept);
}

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const graph::Port& port : graph.outputs) needed[port.value] = true;
  const auto is_computed_for_a_reader = [&](ValueId id) {
    return needed[id] && !graph.values[id].constant && !graph.values[id].generator;
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_computed_for_a_reader)) {
      graph.removed_layers.push_back(node->name);
      std::ranges::copy(node->merged_names, std::back_inserter(graph.removed_layers));
      node->outputs.clear();
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != graph::kNoValue) needed[input] = true;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  graph.inputs = graph.callers_inputs();
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const graph::Value& value = graph.values[id];
    if (value.generator && needed[id]) graph.inputs.push_back({value.name, id, value.type});
  }
  drop_unused_values(graph);
}

void optimise(Graph& graph) {
  settle_sizes(graph);
  remove_dead_code(graph);
  keep_blocks_packed(graph);
  compute_in_integers(graph);
  share_dynamic_quantisation(graph);
  fold_constants(graph);
  cancel_rearrangements(graph);
  recognise_formulas(graph);
  fold_channel_scaling(graph);
  fold_into_projections(graph);
}

}  // namespace tandem::passes
