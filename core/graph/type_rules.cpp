#include "graph/type_rules.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::graph::rules {
namespace {

DataType require_all(const Operands& inputs, DataType wanted, std::size_t first = 0) {
  for (std::size_t i = first; i < inputs.size(); ++i) {
    if (inputs[i]->type == wanted) continue;
    fail("takes {}, but '{}' is {}", to_string(wanted), inputs[i]->name,
         to_string(inputs[i]->type));
  }
  return wanted;
}

DataType computable(DataType type) {
  if (type == DataType::kFloat16 || type == DataType::kBfloat16) {
    fail("cannot compute in {}", to_string(type));
  }
  return type;
}

}  // namespace

DataType floats(const Node& /*node*/, const Operands& inputs) {
  return require_all(inputs, DataType::kFloat32);
}

DataType truths(const Node& /*node*/, const Operands& inputs) {
  return require_all(inputs, DataType::kBool);
}

DataType any_type(const Node& /*node*/, const Operands& inputs) {
  return require_all(inputs, inputs[0]->type);
}

DataType numbers(const Node& /*node*/, const Operands& inputs) {
  if (inputs[0]->type == DataType::kBool) fail("takes numbers, but '{}' is bool", inputs[0]->name);
  return require_all(inputs, computable(inputs[0]->type));
}

DataType compared(const Node& /*node*/, const Operands& inputs) {
  require_all(inputs, computable(inputs[0]->type));
  return DataType::kBool;
}

DataType ranked(const Node& node, const Operands& inputs) {
  numbers(node, inputs);
  return DataType::kInt64;
}

DataType indexed(const Node& /*node*/, const Operands& inputs) {
  if (inputs[1]->type != DataType::kInt32 && inputs[1]->type != DataType::kInt64) {
    fail("its indices must be int32 or int64, but are {}", to_string(inputs[1]->type));
  }
  return inputs[0]->type;
}

DataType scattered(const Node& node, const Operands& inputs) {
  if (node.get<std::string>("reduction") != "none") numbers(node, {inputs[0]});
  return require_all(inputs, indexed(node, inputs), 2);
}

DataType boxed(const Node& node, const Operands& inputs) {
  require_all(inputs, DataType::kInt64, 2);
  return floats(node, {inputs[0], inputs[1]});
}

DataType selected(const Node& /*node*/, const Operands& inputs) {
  require_all({inputs[0]}, DataType::kBool);
  return require_all(inputs, inputs[1]->type, 1);
}

DataType converted(const Node& node, const Operands& inputs) {
  computable(inputs[0]->type);
  const auto type = static_cast<DataType>(node.get<std::int64_t>("to"));
  element_size(type);  // Throws on an unknown one.
  return computable(type);
}

DataType reinterpreted(const Node& node, const Operands& inputs) {
  const DataType from = numbers(node, inputs);
  const DataType to = converted(node, inputs);
  if (to == DataType::kBool || element_size(to) != element_size(from))
    fail("cannot read {} as {}", to_string(from), to_string(to));
  return to;
}

}  // namespace tandem::graph::rules
