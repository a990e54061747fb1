// A Loop that appends to a tensor with Concat copies all of it in every turn. Here it collects the
// parts in a sequence instead, and they are joined once.
#include <algorithm>

#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

std::ptrdiff_t count_uses(const Model& body, const std::string& name) {
  std::ptrdiff_t uses = std::ranges::count(body.outputs, name, &ValueInfo::name);
  for (const Node& node : body.nodes) uses += std::ranges::count(reads(node), name);
  return uses;
}

/// The Concat that appends to this carried value, if the body does nothing else with it.
Node* find_append(Model& body, std::size_t carried) {
  const std::string& before = body.inputs[2 + carried].name;
  const std::string& after = body.outputs[1 + carried].name;
  const auto append = std::ranges::find_if(body.nodes, [&](const Node& node) {
    return node.domain.empty() && node.op == "Concat" && node.inputs.size() == 2 &&
           node.inputs[0] == before && node.outputs == std::vector{after} &&
           node.attributes.size() == 1 && node.attributes.contains("axis");
  });
  if (append == body.nodes.end() || count_uses(body, before) != 1 || count_uses(body, after) != 1)
    return nullptr;
  return &*append;
}

void add_collecting_loop(Node loop, std::vector<Node>& nodes) {
  std::vector<Node> joins;
  edit_subgraphs(loop, [&](Model& body) {
    for (std::size_t i = 0; i + 2 < loop.inputs.size() && i < loop.outputs.size(); ++i) {
      Node* append = find_append(body, i);
      if (append == nullptr || loop.inputs[2 + i].empty() || loop.outputs[i].empty()) continue;
      const std::string first = loop.outputs[i] + " (first part)";
      const std::string all = loop.outputs[i] + " (parts)";
      nodes.push_back({loop.name + "/start", "SequenceConstruct", {loop.inputs[2 + i]}, {first}});
      joins.push_back({loop.name + "/join",
                       "ConcatFromSequence",
                       {all},
                       {loop.outputs[i]},
                       append->attributes});
      append->op = "SequenceInsert";
      append->attributes.clear();
      loop.inputs[2 + i] = first;
      loop.outputs[i] = all;
    }
  });
  nodes.push_back(std::move(loop));
  std::ranges::move(joins, std::back_inserter(nodes));
}

}  // namespace

void collect_appended_parts(Model& model) {
  std::vector<Node> nodes;
  for (Node& node : model.nodes) {
    edit_subgraphs(node, collect_appended_parts);
    if (node.domain.empty() && node.op == "Loop")
      add_collecting_loop(std::move(node), nodes);
    else
      nodes.push_back(std::move(node));
  }
  model.nodes = std::move(nodes);
}

}  // namespace tandem::onnx
