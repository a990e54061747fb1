#include "graph/operators.hpp"

#include <algorithm>
#include <limits>

#include "base/elements.hpp"
#include "base/fail.hpp"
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

struct Operator {
  Shape (*shape_rule)(Node&, const Shapes&);
  std::size_t least_inputs;
  std::size_t most_inputs;
  Work work;
  Attributes defaults;
  const char* required_attribute = nullptr;
  bool any_type = false;
};

using Table = std::map<std::string_view, Operator>;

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
  for (const char* name : {"Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Abs", "Neg", "Sqrt",
                           "Exp", "Log", "Erf"}) {
    table[name] = unary({});
  }
  table["Clip"] = unary({{"min", -kInfinity}, {"max", kInfinity}});
  table["LeakyRelu"] = unary({{"alpha", 0.01F}});
  table["Elu"] = unary({{"alpha", 1.F}});
  table["HardSigmoid"] = unary({{"alpha", 0.2F}, {"beta", 0.5F}});
  table["Gelu"] = {rules::gelu, 1, 1, fixed_work<8>, {{"approximate", std::string("none")}}};
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "PRelu"}) {
    table[name] = {rules::broadcast, 2, 2, fixed_work<1>, {}};
  }
  table["Concat"] = {rules::concat, 1, SIZE_MAX, fixed_work<0>, {}, "axis", true};
  table["Reshape"] = {rules::reshape, 1, 1, fixed_work<0>, {}, "shape", true};
  table["Transpose"] = {rules::transpose, 1, 1, fixed_work<0>, {{"perm", Ints{}}}, nullptr, true};
  table["Softmax"] = {rules::softmax, 1, 1, fixed_work<4>, {{"axis", std::int64_t{-1}}}};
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
  const DataType type = entry.any_type ? graph.values[node.inputs[0]].type : DataType::kFloat32;
  for (const ValueId id : node.inputs) {
    const Value& input = graph.values[id];
    if (input.type != type) {
      fail("takes {}, but '{}' is {}", to_string(type), input.name, to_string(input.type));
    }
  }
  complete_attributes(entry, node);
  return {{}, type, entry.shape_rule(node, input_shapes(graph, node)), {}};
}

double estimate_work(const Graph& graph, const Node& node) {
  if (!node.domain.empty()) return 0;
  const auto elements = static_cast<double>(element_count(graph.values[node.outputs[0]].shape));
  return elements * table().at(node.op).work(node, input_shapes(graph, node));
}

}  // namespace tandem::graph
