#include "graph/operators.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::graph {
namespace {

const OperatorTable& table() {
  static const OperatorTable instance = make_operator_table();
  return instance;
}

rules::Shapes input_shapes(const Graph& graph, const Node& node) {
  rules::Shapes shapes;
  for (const ValueId input : node.inputs) shapes.push_back(graph.values[input].shape);
  return shapes;
}

void complete_attributes(const Operator& entry, Node& node) {
  for (const auto& [name, value] : node.attributes) {
    if (entry.required_attribute != nullptr && name == entry.required_attribute) continue;
    const auto known = entry.defaults.find(name);
    if (known == entry.defaults.end()) fail("unknown attribute '{}'", name);
    const bool is_open_list =
        std::holds_alternative<OpenInts>(value) && std::holds_alternative<Ints>(known->second);
    if (known->second.index() != value.index() && !is_open_list)
      fail("attribute '{}' has the wrong type", name);
  }
  node.attributes.insert(entry.defaults.begin(), entry.defaults.end());
}

}  // namespace

std::vector<std::string_view> core_operators() {
  std::vector<std::string_view> names;
  for (const auto& [name, entry] : table()) names.push_back(name);
  return names;
}

const Operator* find_operator(const Node& node) {
  const auto found = node.domain.empty() ? table().find(node.op) : table().end();
  return found == table().end() ? nullptr : &found->second;
}

bool Node::has(Trait trait) const {
  const Operator* entry = find_operator(*this);
  return entry != nullptr && includes(entry->traits, trait);
}

std::vector<Value> infer_outputs(const Graph& graph, Node& node) {
  const Operator* found = find_operator(node);
  if (found == nullptr) fail("is not a core operator");
  const Operator& entry = *found;
  if (node.inputs.size() < entry.least_inputs || node.inputs.size() > entry.most_inputs) {
    fail("cannot take {} input(s)", node.inputs.size());
  }
  complete_attributes(entry, node);
  rules::Operands operands;
  for (const ValueId input : node.inputs) operands.push_back(&graph.values[input]);
  const DataType type = entry.type(node, operands);
  rules::InputDims dims;
  dims.reserve(operands.size());
  for (const Value* operand : operands) dims.push_back(operand->dims());
  std::vector<Value> outputs{{{}, type}};
  outputs[0].set_dims(entry.shape(node, dims));
  settle(node.attributes);
  if (entry.further_outputs != nullptr) {
    for (Value& output : entry.further_outputs(node, operands))
      outputs.push_back(std::move(output));
  }
  return outputs;
}

double estimate_work(const Graph& graph, const Node& node) {
  if (!node.domain.empty()) return 0;
  const auto elements = static_cast<double>(element_count(graph.values[node.outputs[0]].shape));
  return elements * table().at(node.op).work(node, input_shapes(graph, node));
}

}  // namespace tandem::graph
