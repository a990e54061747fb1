// ONNX Runtime's fused products each quantise their own input, though queries, keys and values all
// come from one tensor.
#include <map>
#include <numeric>

#include "passes/passes.hpp"

namespace tandem::passes {

void share_dynamic_quantisation(graph::Graph& graph) {
  std::vector<graph::ValueId> same_as(graph.values.size());
  std::iota(same_as.begin(), same_as.end(), 0);
  std::map<graph::ValueId, const graph::Node*> first_to_quantise;
  bool changed = false;
  for (graph::Node& node : graph.nodes) {
    for (graph::ValueId& input : node.inputs) {
      if (input != graph::kNoValue) input = same_as[input];
    }
    if (!node.is("DynamicQuantizeLinear")) continue;
    const auto [first, is_first] = first_to_quantise.emplace(node.inputs[0], &node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      same_as[node.outputs[i]] = first->second->outputs[i];
    changed |= !is_first;
  }
  if (changed) remove_dead_code(graph);
}

}  // namespace tandem::passes
