#include "graph/operators.hpp"

#include <algorithm>
#include <limits>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/quantisation.hpp"
#include "graph/shape_rules.hpp"

namespace tandem::graph {
namespace {

using rules::Shapes;

/// Operations for each element of the output.
using Work = double (*)(const Node&, const Shapes&);

template <int kOperations>
double fixed_work(const Node& /*node*/, const Shapes& /*inputs*/) {
  return kOperations;
}
double conv_work(const Node& /*node*/, const Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[1][1] * inputs[1][2] * inputs[1][3]);
}
double gemm_work(const Node& node, const Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[0][1 - node.get<std::int64_t>("transA")]);
}
double mat_mul_work(const Node& /*node*/, const Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[0].back());
}
double pool_work(const Node& node, const Shapes& /*inputs*/) {
  const auto& kernel = node.get<Ints>("kernel_shape");
  return static_cast<double>(kernel[0] * kernel[1]);
}
double conv_transpose_work(const Node& node, const Shapes& inputs) {
  const auto& strides = node.get<Ints>("strides");
  const std::int64_t weights =
      inputs[0][1] / node.get<std::int64_t>("group") * inputs[1][2] * inputs[1][3];
  return 2.0 * static_cast<double>(weights) / static_cast<double>(strides[0] * strides[1]);
}
double axis_work(const Node& node, const Shapes& inputs) {
  return static_cast<double>(inputs[0][node.get<std::int64_t>("axis")]);
}

using rules::Operands;

/// Checks the inputs' element types, and gives the output's.
using TypeRule = DataType (*)(const Node&, const Operands&);

DataType require_all(const Operands& inputs, DataType wanted, std::size_t first = 0) {
  for (std::size_t i = first; i < inputs.size(); ++i) {
    if (inputs[i]->type == wanted) continue;
    fail("takes {}, but '{}' is {}", to_string(wanted), inputs[i]->name,
         to_string(inputs[i]->type));
  }
  return wanted;
}
DataType floats(const Node& /*node*/, const Operands& inputs) {
  return require_all(inputs, DataType::kFloat32);
}
DataType truths(const Node& /*node*/, const Operands& inputs) {
  return require_all(inputs, DataType::kBool);
}
DataType any_type(const Node& /*node*/, const Operands& inputs) {
  return require_all(inputs, inputs[0]->type);
}
DataType computable(DataType type) {
  if (type == DataType::kFloat16 || type == DataType::kBfloat16) {
    fail("cannot compute in {}", to_string(type));
  }
  return type;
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

struct Operator {
  Shape (*shape_rule)(Node&, const Shapes&);
  std::size_t least_inputs;
  std::size_t most_inputs;
  Work work;
  Attributes defaults;
  const char* required_attribute = nullptr;
  TypeRule type_rule = floats;
};

using Table = std::map<std::string_view, Operator>;

/// Each but the conversions is its float operator with more attributes.
void add_quantised_operators(Table& table) {
  constexpr std::int64_t kZero = 0;
  const std::vector<float> no_floats;
  const Attributes scales{{"scale", no_floats}, {"zero", Ints{}}, {"axis", kZero}};
  table["Quantize"] = {rules::unary, 1, 1, fixed_work<2>, scales, "to", rules::quantize};
  table["Dequantize"] = {rules::unary, 1, 1, fixed_work<2>, scales, nullptr, rules::dequantize};
  table["Lookup"] = {rules::unary, 1, 1, fixed_work<1>, {{"table", Ints{}}}, "to", rules::lookup};

  const auto derive = [&](const char* name, const char* from, TypeRule types, Attributes own) {
    Operator entry = table.at(from);
    own.insert({{"multiplier", no_floats},
                {"y_zero", kZero},
                {"min", kZero},
                {"max", kZero},
                {"to", kZero}});
    entry.defaults.merge(own);
    entry.type_rule = types;
    table[name] = entry;
  };
  const Attributes product{{"x_zero", kZero}, {"w_zero", Ints{}}};
  derive("QConv", "Conv", rules::integer_product, product);
  derive("QMatMul", "MatMul", rules::integer_product, product);
  table["QMatMul"].most_inputs = 3;
  derive("QAdd", "Add", rules::integer_pair,
         {{"a_zero", kZero}, {"b_zero", kZero}, {"a_factor", kZero}, {"b_factor", kZero}});
  derive("QMul", "Mul", rules::integer_pair, {{"a_zero", kZero}, {"b_zero", kZero}});
  derive("QAveragePool", "AveragePool", rules::integer_average, {{"x_zero", kZero}});
  for (const char* name : {"MaxPool", "Pad"}) table[name].type_rule = rules::floats_or_8_bit;
}

Table make_table() {
  constexpr std::int64_t kZero = 0;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto windowed = [](Attributes own) {
    own.insert({{"strides", Ints{1, 1}}, {"dilations", Ints{1, 1}}, {"pads", Ints{0, 0, 0, 0}}});
    return own;
  };
  const auto unary = [](Attributes defaults) {
    return Operator{rules::unary, 1, 1, fixed_work<1>, std::move(defaults)};
  };
  const auto pool = [&](const Attributes& defaults) {
    return Operator{rules::pool, 1, 1, pool_work, windowed(defaults), "kernel_shape"};
  };

  Table table;
  table["Conv"] = {rules::conv, 2, 3, conv_work, windowed({{"group", std::int64_t{1}}})};
  table["ConvTranspose"] = {rules::conv_transpose, 2, 3, conv_transpose_work,
                            windowed({{"group", std::int64_t{1}}, {"output_padding", Ints{0, 0}}})};
  table["Gemm"] = {rules::gemm, 2, 3, gemm_work,
                   Attributes{{"alpha", 1.F}, {"beta", 1.F}, {"transA", kZero}, {"transB", kZero}}};
  table["MatMul"] = {rules::mat_mul, 2, 2, mat_mul_work, {}};
  table["MaxPool"] = pool({{"ceil_mode", kZero}});
  table["AveragePool"] = pool({{"ceil_mode", kZero}, {"count_include_pad", kZero}});
  table["LRN"] = {rules::lrn,
                  1,
                  1,
                  fixed_work<16>,
                  Attributes{{"alpha", 1e-4F}, {"beta", 0.75F}, {"bias", 1.F}},
                  "size"};
  table["BatchNormalization"] = {rules::batch_norm, 5, 5, fixed_work<2>, {{"epsilon", 1e-5F}}};
  for (const char* name : {"Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Sqrt", "Exp", "Log",
                           "Erf", "Sin", "Cos", "Floor", "Ceil", "Round"}) {
    table[name] = unary({});
  }
  for (const char* name : {"Abs", "Neg", "Sign"}) {
    table[name] = {rules::unary, 1, 1, fixed_work<1>, {}, nullptr, numbers};
  }
  table["Clip"] = unary({{"min", -kInfinity}, {"max", kInfinity}});
  table["LeakyRelu"] = unary({{"alpha", 0.01F}});
  table["Elu"] = unary({{"alpha", 1.F}});
  table["HardSigmoid"] = unary({{"alpha", 0.2F}, {"beta", 0.5F}});
  table["Gelu"] = {rules::gelu, 1, 1, fixed_work<8>, {{"approximate", std::string("none")}}};
  const auto binary = [](TypeRule types) {
    return Operator{rules::broadcast, 2, 2, fixed_work<1>, {}, nullptr, types};
  };
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Mod"}) {
    table[name] = binary(numbers);
  }
  table["Mod"].defaults = {{"fmod", kZero}};
  table["PRelu"] = binary(floats);
  for (const char* name : {"Equal", "Less", "LessOrEqual"}) table[name] = binary(compared);
  for (const char* name : {"And", "Or"}) table[name] = binary(truths);
  table["Where"] = {rules::broadcast, 3, 3, fixed_work<1>, {}, nullptr, selected};
  table["Cast"] = {rules::unary, 1, 1, fixed_work<1>, {}, "to", converted};

  const auto moving = [](Shape (*rule)(Node&, const Shapes&), const char* required,
                         Attributes defaults = {}) {
    return Operator{rule, 1, 1, fixed_work<0>, std::move(defaults), required, any_type};
  };
  table["Concat"] = {rules::concat, 1, SIZE_MAX, fixed_work<0>, {}, "axis", any_type};
  table["Reshape"] = moving(rules::reshape, "shape");
  table["Transpose"] = moving(rules::transpose, nullptr, {{"perm", Ints{}}});
  table["Expand"] = moving(rules::expand, "shape");
  table["Slice"] = moving(rules::slice, "shape", {{"starts", Ints{}}, {"steps", Ints{}}});
  table["Pad"] = {rules::pad, 1, 1, fixed_work<0>, {{"value", 0.F}}, "pads"};
  table["Gather"] = {rules::gather, 2, 2, fixed_work<0>, {{"axis", kZero}}, nullptr, indexed};
  table["GatherElements"] = table["Gather"];
  table["GatherElements"].shape_rule = rules::gather_elements;
  table["Resize"] = {rules::resize,
                     1,
                     1,
                     fixed_work<4>,
                     Attributes{{"mode", std::string("nearest")},
                                {"coordinate_transformation_mode", std::string("half_pixel")},
                                {"nearest_mode", std::string("round_prefer_floor")}},
                     "sizes"};

  constexpr std::int64_t kLast = -1;
  table["Softmax"] = {rules::softmax, 1, 1, fixed_work<4>, {{"axis", kLast}}};
  table["LayerNormalization"] = {rules::layer_norm, 1, 3, fixed_work<6>,
                                 Attributes{{"axis", kLast}, {"epsilon", 1e-5F}}};
  for (const char* name : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"}) {
    table[name] = {rules::reduce, 1, 1, axis_work, {}, "axis", numbers};
  }
  table["TopK"] = {
      rules::top_k, 1,     1, axis_work, Attributes{{"axis", kLast}, {"largest", std::int64_t{1}}},
      "k",          ranked};
  add_quantised_operators(table);
  return table;
}

const Table& table() {
  static const Table instance = make_table();
  return instance;
}

Shapes input_shapes(const Graph& graph, const Node& node) {
  Shapes shapes;
  for (const ValueId input : node.inputs) shapes.push_back(graph.values[input].shape);
  return shapes;
}

void complete_attributes(const Operator& entry, Node& node) {
  for (const auto& [name, value] : node.attributes) {
    if (entry.required_attribute != nullptr && name == entry.required_attribute) continue;
    const auto known = entry.defaults.find(name);
    if (known == entry.defaults.end()) fail("unknown attribute '{}'", name);
    if (known->second.index() != value.index()) fail("attribute '{}' has the wrong type", name);
  }
  node.attributes.insert(entry.defaults.begin(), entry.defaults.end());
}

}  // namespace

std::vector<std::string_view> core_operators() {
  std::vector<std::string_view> names;
  for (const auto& [name, entry] : table()) names.push_back(name);
  return names;
}

Value infer_output(const Graph& graph, Node& node) {
  const auto found = table().find(node.op);
  if (!node.domain.empty() || found == table().end()) fail("is not a core operator");
  const Operator& entry = found->second;
  if (node.inputs.size() < entry.least_inputs || node.inputs.size() > entry.most_inputs) {
    fail("cannot take {} input(s)", node.inputs.size());
  }
  complete_attributes(entry, node);
  Operands operands;
  for (const ValueId input : node.inputs) operands.push_back(&graph.values[input]);
  const DataType type = entry.type_rule(node, operands);
  return {{}, type, entry.shape_rule(node, input_shapes(graph, node)), {}};
}

double estimate_work(const Graph& graph, const Node& node) {
  if (!node.domain.empty()) return 0;
  const auto elements = static_cast<double>(element_count(graph.values[node.outputs[0]].shape));
  return elements * table().at(node.op).work(node, input_shapes(graph, node));
}

}  // namespace tandem::graph
