#include "graph/quantisation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"

namespace tandem::graph {

std::optional<Grid> Grid::of(const Node& node, DataType type) {
  const auto& scale = node.get<std::vector<float>>("scale");
  if (!is_8_bit(type) || scale.size() != 1 || scale[0] <= 0) return {};
  return Grid{type, scale[0], node.get<Ints>("zero")[0]};
}

std::int64_t Grid::quantise(float real) const {
  const float steps = std::fmin(std::fmax(real / scale, static_cast<float>(lowest() - zero)),
                                static_cast<float>(highest() - zero));
  return std::lrint(steps) + zero;
}

Attributes Grid::quantize_attributes() const {
  Attributes attributes = dequantize_attributes();
  attributes["to"] = static_cast<std::int64_t>(type);
  return attributes;
}

Attributes Grid::dequantize_attributes() const {
  return {{"scale", std::vector<float>{scale}}, {"zero", Ints{zero}}};
}

Attributes lookup_to_int8() {
  Ints table(256);
  std::iota(table.begin(), table.end(), -128);
  return {{"table", table}, {"to", static_cast<std::int64_t>(DataType::kInt8)}};
}

std::vector<std::optional<Grid>> grids_of_ports(const Graph& graph,
                                                const std::vector<Port>& ports) {
  std::vector<std::optional<Grid>> grids(ports.size());
  if (std::ranges::none_of(ports, is_8_bit, &Port::type)) return grids;

  // A reshaped or transposed tensor is on the grid of its source.
  std::vector<ValueId> source(graph.values.size());
  std::iota(source.begin(), source.end(), 0);
  std::vector<const Node*> conversion(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.has(Trait::kRearranges)) source[node.outputs[0]] = source[node.inputs[0]];
    if (node.is("Quantize")) conversion[node.outputs[0]] = &node;
    if (node.is("Dequantize") && conversion[source[node.inputs[0]]] == nullptr)
      conversion[source[node.inputs[0]]] = &node;
  }
  for (std::size_t i = 0; i < ports.size(); ++i)
    if (const Node* node = conversion[source[ports[i].value]])
      grids[i] = Grid::of(*node, ports[i].type);
  return grids;
}

namespace rules {
namespace {

void require_8_bit(const Value& value) {
  if (is_8_bit(value.type)) return;
  fail("takes uint8 or int8, but '{}' is {}", value.name, to_string(value.type));
}

void require_type(const Value& value, DataType type) {
  if (value.type == type) return;
  fail("takes {}, but '{}' is {}", to_string(type), value.name, to_string(value.type));
}

void require_within(std::string_view name, std::int64_t number, std::int64_t least,
                    std::int64_t most) {
  if (number < least || number > most)
    fail("'{}' holds {}, outside {} to {}", name, number, least, most);
}

void require_fit(std::string_view name, const Ints& numbers, DataType type) {
  const Grid grid{type};
  for (const std::int64_t number : numbers)
    require_within(name, number, grid.lowest(), grid.highest());
}

void require_fit(const Node& node, std::string_view name, DataType type) {
  require_fit(name, {node.get<std::int64_t>(name)}, type);
}

void require_count(std::string_view name, std::size_t count, std::size_t wanted) {
  if (count != wanted) fail("'{}' needs {} number(s), not {}", name, wanted, count);
}

void require_positive(std::string_view name, const std::vector<float>& numbers) {
  for (const float number : numbers) {
    if (!(number > 0) || std::isinf(number))
      fail("'{}' holds {}, but must be finite and positive", name, number);
  }
}

DataType result_8_bit(const Node& node) {
  const auto to = node.get<std::int64_t>("to");
  for (const DataType type : {DataType::kUint8, DataType::kInt8})
    if (to == static_cast<std::int64_t>(type)) return type;
  fail("'to' is {}, which is neither uint8 nor int8", to);
}

void check_scales(const Node& node, const Dims& shape) {
  const std::size_t count = node.get<std::vector<float>>("scale").size();
  const auto axis = node.get<std::int64_t>("axis");
  require_count("zero", node.get<Ints>("zero").size(), count);
  if (count == 1) return;
  if (axis < 0 || axis >= std::ssize(shape) || shape[axis] != static_cast<std::int64_t>(count))
    fail("{} scales do not fit axis {} of {}", count, axis, to_string(shape));
}

DataType requantised(const Node& node, std::size_t channels) {
  const DataType type = result_8_bit(node);
  const auto& multiplier = node.get<std::vector<float>>("multiplier");
  require_count("multiplier", multiplier.size(), channels);
  require_positive("multiplier", multiplier);
  for (const char* name : {"y_zero", "min", "max"}) require_fit(node, name, type);
  if (node.get<std::int64_t>("min") > node.get<std::int64_t>("max")) fail("'min' is above 'max'");
  return type;
}

}  // namespace

DataType quantize(const Node& node, const Operands& inputs) {
  require_type(*inputs[0], DataType::kFloat32);
  const DataType type = result_8_bit(node);
  check_scales(node, inputs[0]->dims());
  require_positive("scale", node.get<std::vector<float>>("scale"));
  require_fit("zero", node.get<Ints>("zero"), type);
  return type;
}

DataType dequantize(const Node& node, const Operands& inputs) {
  check_scales(node, inputs[0]->dims());
  for (const float scale : node.get<std::vector<float>>("scale"))
    if (!std::isfinite(scale)) fail("'scale' holds {}", scale);
  if (inputs[0]->type == DataType::kInt32) {
    for (const std::int64_t zero : node.get<Ints>("zero")) require_within("zero", zero, 0, 0);
  } else {
    require_8_bit(*inputs[0]);
    require_fit("zero", node.get<Ints>("zero"), inputs[0]->type);
  }
  return DataType::kFloat32;
}

DataType lookup(const Node& node, const Operands& inputs) {
  require_8_bit(*inputs[0]);
  const DataType type = result_8_bit(node);
  require_count("table", node.get<Ints>("table").size(), 256);
  require_fit("table", node.get<Ints>("table"), type);
  return type;
}

DataType integer_product(const Node& node, const Operands& inputs) {
  require_8_bit(*inputs[0]);
  require_type(*inputs[1], DataType::kInt8);
  const Dims weights = inputs[1]->dims();
  if (weights.empty()) fail("its weights are a scalar");
  const std::int64_t channels = (node.is("QConv") ? weights.front() : weights.back()).pin();
  if (inputs.size() == 3) {
    require_type(*inputs[2], DataType::kInt32);
    if (inputs[2]->dims() != Dims{channels})
      fail("the bias is {}, but there are {} output channels", to_string(inputs[2]->shape),
           channels);
  }
  require_fit(node, "x_zero", inputs[0]->type);
  require_count("w_zero", node.get<Ints>("w_zero").size(), channels);
  require_fit("w_zero", node.get<Ints>("w_zero"), DataType::kInt8);
  if (node.get<std::int64_t>("to") != static_cast<std::int64_t>(DataType::kInt32))
    return requantised(node, channels);
  require_count("multiplier", node.get<std::vector<float>>("multiplier").size(), 0);
  for (const char* name : {"y_zero", "min", "max"})
    require_within(name, node.get<std::int64_t>(name), 0, 0);
  return DataType::kInt32;
}

DataType integer_pair(const Node& node, const Operands& inputs) {
  for (const Value* input : inputs) require_8_bit(*input);
  require_fit(node, "a_zero", inputs[0]->type);
  require_fit(node, "b_zero", inputs[1]->type);
  if (node.is("QAdd")) {
    for (const char* name : {"a_factor", "b_factor"})
      require_within(name, node.get<std::int64_t>(name), -INT16_MAX, INT16_MAX);
  }
  return requantised(node, 1);
}

DataType integer_average(const Node& node, const Operands& inputs) {
  require_8_bit(*inputs[0]);
  require_fit(node, "x_zero", inputs[0]->type);
  return requantised(node, 1);
}

DataType floats_or_8_bit(const Node& node, const Operands& inputs) {
  const DataType type = inputs[0]->type;
  if (!is_8_bit(type)) {
    require_type(*inputs[0], DataType::kFloat32);
  } else if (node.is("Pad")) {
    const float value = node.get<float>("value");
    if (const Grid grid{type}; grid.dequantise(grid.quantise(value)) != value)
      fail("'value' is {}, which is no {}", value, to_string(type));
  }
  return type;
}

}  // namespace rules
}  // namespace tandem::graph
