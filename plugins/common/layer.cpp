#include <algorithm>
#include <string>
#include <string_view>
#include <tandem/common/layer.hpp>

#include "parsing.hpp"

namespace tandem::common {
namespace {

struct Operator {
  std::string_view name;
  Op op;
  unsigned traits = 0;
  Function function = Function::kClamp;
};

constexpr Operator kOperators[] = {{"Conv", Op::kConv, kProduct | kWindowed},
                                   {"ConvTranspose", Op::kConvTranspose, kProduct | kWindowed},
                                   {"Gemm", Op::kGemm, kProduct},
                                   {"MatMul", Op::kMatMul, kProduct},
                                   {"BlockMatMul", Op::kBlockMatMul},
                                   {"BlockGather", Op::kBlockGather},
                                   {"MaxPool", Op::kMaxPool, kWindowed},
                                   {"AveragePool", Op::kAveragePool, kWindowed},
                                   {"Resize", Op::kResize},
                                   {"RoiAlign", Op::kRoiAlign},
                                   {"LRN", Op::kLrn},
                                   {"BatchNormalization", Op::kBatchNorm},
                                   {"LayerNormalization", Op::kLayerNorm},
                                   {"RMSNormalization", Op::kRmsNorm},
                                   {"Attention", Op::kAttention},
                                   {"Softmax", Op::kSoftmax},
                                   {"LSTMRecurrence", Op::kRecurrence},
                                   {"GRURecurrence", Op::kRecurrence},
                                   {"RNNRecurrence", Op::kRecurrence},
                                   {"ReduceSum", Op::kReduceSum, kReduction},
                                   {"ReduceMean", Op::kReduceMean, kReduction},
                                   {"ReduceMax", Op::kReduceMax, kReduction},
                                   {"ReduceMin", Op::kReduceMin, kReduction},
                                   {"ReduceProd", Op::kReduceProd, kReduction},
                                   {"Add", Op::kAdd, kElementwise | kArithmetic},
                                   {"Sub", Op::kSub, kElementwise | kArithmetic},
                                   {"Mul", Op::kMul, kElementwise | kArithmetic},
                                   {"Div", Op::kDiv, kElementwise | kArithmetic},
                                   {"Pow", Op::kPow, kElementwise | kArithmetic},
                                   {"Min", Op::kMin, kElementwise | kArithmetic},
                                   {"Max", Op::kMax, kElementwise | kArithmetic},
                                   {"Mod", Op::kMod, kElementwise},
                                   {"PRelu", Op::kPRelu, kElementwise | kArithmetic},
                                   {"Equal", Op::kEqual, kElementwise},
                                   {"Less", Op::kLess, kElementwise},
                                   {"LessOrEqual", Op::kLessOrEqual, kElementwise},
                                   {"And", Op::kAnd, kElementwise},
                                   {"Or", Op::kOr, kElementwise},
                                   {"Where", Op::kWhere, kElementwise},
                                   {"Cast", Op::kCast, kElementwise},
                                   {"BitCast", Op::kBitCast},
                                   {"Reshape", Op::kReshape, kMovesData | kViewOnly},
                                   {"Transpose", Op::kTranspose, kMovesData | kViewOnly},
                                   {"Slice", Op::kSlice, kMovesData | kViewOnly},
                                   {"Expand", Op::kExpand, kMovesData | kViewOnly},
                                   {"Concat", Op::kConcat, kMovesData},
                                   {"Pad", Op::kPad, kMovesData},
                                   {"Gather", Op::kGather, kMovesData},
                                   {"GatherElements", Op::kGatherElements, kMovesData},
                                   {"ScatterElements", Op::kScatterElements},
                                   {"TopK", Op::kTopK},
                                   {"CumSum", Op::kCumSum},
                                   {"CumProd", Op::kCumProd},
                                   {"Quantize", Op::kQuantize, kQuantised | kElementwise},
                                   {"Dequantize", Op::kDequantize, kQuantised | kElementwise},
                                   {"DynamicQuantizeLinear", Op::kDynamicQuantize, kQuantised},
                                   {"Lookup", Op::kLookup, kQuantised | kElementwise},
                                   {"QAdd", Op::kQAdd, kQuantised | kElementwise},
                                   {"QMul", Op::kQMul, kQuantised | kElementwise},
                                   {"QConv", Op::kQConv, kQuantised | kProduct | kWindowed},
                                   {"QMatMul", Op::kQMatMul, kQuantised | kProduct},
                                   {"QAveragePool", Op::kQAveragePool, kQuantised | kWindowed},
                                   {"Relu", Op::kFunction, kElementwise},
                                   {"Clip", Op::kFunction, kElementwise},
#define TANDEM_ROW(name, ...) {#name, Op::kFunction, kElementwise, Function::k##name},
                                   TANDEM_FUNCTION_OPERATORS(TANDEM_ROW)
#undef TANDEM_ROW
};

Activation read_activation(const sdk::Node& node, Function function) {
  if (node.is("Relu")) return {function, 0};
  if (node.is("Clip")) return {function, node.real("min"), node.real("max")};
  if (function == Function::kGelu && node.text("approximate") == "tanh")
    function = Function::kGeluTanh;
  const auto parameter = [&](std::string_view name) {
    return node.has_attribute(name) ? node.real(name) : 0;
  };
  return {function, parameter("alpha"), parameter("beta")};
}

Method read_method(const sdk::Node& node) {
  const auto hint = node.hint("method");
  if (hint == "gemm") return Method::kGemm;
  if (hint == "direct") return Method::kDirect;
  return hint == "winograd" ? Method::kWinograd : Method::kAny;
}

std::optional<Op> read_reduction(const sdk::Node& node) {
  const std::string_view name = node.text("reduction");
  if (name == "none") return std::nullopt;
  if (name == "add") return Op::kReduceSum;
  if (name == "mul") return Op::kReduceProd;
  if (name == "min") return Op::kReduceMin;
  if (name == "max") return Op::kReduceMax;
  throw sdk::Unsupported("unknown reduction '" + std::string(name) + "'");
}

Window read_window(const sdk::Node& node, std::span<const std::int64_t> taps) {
  const auto strides = node.integers("strides");
  const auto dilations = node.integers("dilations");
  const auto pads = node.integers("pads");
  if (taps.size() != 2 || strides.size() != 2 || dilations.size() != 2 || pads.size() != 4)
    throw sdk::Unsupported("takes only two-dimensional windows");
  const auto size = [](std::int64_t number) { return static_cast<std::size_t>(number); };
  const auto axis = [&](std::size_t i) {
    return WindowAxis{size(taps[i]), size(strides[i]), size(dilations[i]), size(pads[i]),
                      size(pads[i + 2])};
  };
  return {axis(0), axis(1)};
}

Quantisation read_quantisation(const sdk::Node& node, Op op) {
  const auto number = [&](std::string_view name) { return static_cast<int>(node.integer(name)); };
  if (op != Op::kDequantize) node.acknowledge("to");
  Quantisation numbers;
  switch (op) {
    case Op::kQuantize:
    case Op::kDequantize: return {.scales = node.reals("scale"), .zeros = node.integers("zero")};
    case Op::kDynamicQuantize: return {};
    case Op::kLookup: return {.table = node.integers("table")};
    case Op::kQAdd:
      numbers = {.factors = {number("a_factor"), number("b_factor")}};
      [[fallthrough]];
    case Op::kQMul:
      numbers.input_zeros[0] = number("a_zero");
      numbers.input_zeros[1] = number("b_zero");
      break;
    case Op::kQConv:
    case Op::kQMatMul: numbers.zeros = node.integers("w_zero"); [[fallthrough]];
    default: numbers.input_zeros[0] = number("x_zero");
  }
  numbers.scales = node.reals("multiplier");
  numbers.output_zero = number("y_zero");
  numbers.min = number("min");
  numbers.max = number("max");
  return numbers;
}

/// Makes a product's third input its bias or its addend.
void take_third_input(Layer& layer) {
  const sdk::Value third = layer.inputs[2];
  layer.inputs.pop_back();
  const float scale = layer.op == Op::kGemm ? layer.node.real("beta") : 1;
  if (layer.op != Op::kGemm || (scale == 1 && is_row_of(third, layer.output))) {
    layer.bias = third;
  } else if (scale != 0) {
    // Times 0, an infinity or a NaN would still reach the result.
    layer.addend = third;
    layer.addend_scale = scale;
  }
}

}  // namespace

void read_attributes(Layer& layer) {
  const sdk::Node& node = layer.node;
  const auto size = [&](std::string_view name) {
    return static_cast<std::size_t>(node.integer(name));
  };
  if (layer.has(kQuantised)) layer.quantisation = read_quantisation(node, layer.op);
  if (layer.has(kReduction)) layer.axis = size("axis");
  switch (layer.op) {
    case Op::kConvTranspose: node.acknowledge("output_padding"); [[fallthrough]];
    case Op::kConv:
    case Op::kQConv:
      layer.window = read_window(node, node.input(1).dims().subspan(2));
      layer.groups = size("group");
      if (layer.op == Op::kConv) layer.method = read_method(node);
      break;
    case Op::kGemm:
      layer.product_scale = node.real("alpha");
      layer.transposes_left = node.integer("transA") != 0;
      layer.transposes_right = node.integer("transB") != 0;
      node.acknowledge("beta");
      break;
    case Op::kAveragePool:
    case Op::kQAveragePool:
      layer.counts_padding = node.integer("count_include_pad") != 0;
      [[fallthrough]];
    case Op::kMaxPool:
      layer.window = read_window(node, node.integers("kernel_shape"));
      node.acknowledge("ceil_mode");
      break;
    case Op::kResize:
      // sdk::resize_taps reads them.
      for (const char* name : {"sizes", "mode", "coordinate_transformation_mode", "nearest_mode"})
        node.acknowledge(name);
      break;
    case Op::kRoiAlign:
      for (const char* name : {"mode", "output_height", "output_width", "sampling_ratio",
                               "spatial_scale", "coordinate_transformation_mode"})
        node.acknowledge(name);
      break;
    case Op::kLrn:
      layer.lrn = {size("size"), node.real("alpha"), node.real("beta"), node.real("bias")};
      break;
    case Op::kBatchNorm: layer.epsilon = node.real("epsilon"); break;
    case Op::kAttention:
      layer.attention = {node.real("scale"), node.real("softcap"), node.integer("is_causal") != 0,
                         node.integer("nan_guard") != 0};
      break;
    case Op::kRmsNorm:
    case Op::kLayerNorm: layer.epsilon = node.real("epsilon"); [[fallthrough]];
    case Op::kSoftmax:
    case Op::kConcat:
    case Op::kGather:
    case Op::kGatherElements:
    case Op::kCumSum:
    case Op::kCumProd:
    case Op::kQuantize:
    case Op::kDequantize: layer.axis = size("axis"); break;
    case Op::kTopK:
      layer.axis = size("axis");
      layer.takes_largest = node.integer("largest") != 0;
      node.acknowledge("k");
      break;
    case Op::kScatterElements:
      layer.axis = size("axis");
      layer.reduction = read_reduction(node);
      break;
    case Op::kRecurrence:
      for (const char* name :
           {"direction", "activations", "activation_alpha", "activation_beta", "clip", "cell_clip",
            "input_forget", "hidden_rounding", "linear_before_reset", "unrolled_steps"})
        node.acknowledge(name);
      break;
    case Op::kBlockMatMul:
      layer.blocks = {size("bits"), size("block"), node.integer("may_round") != 0};
      break;
    case Op::kBlockGather:
      layer.blocks = {size("bits"), size("block"), false};
      node.acknowledge("width");
      break;
    case Op::kMod: layer.is_fmod = node.integer("fmod") != 0; break;
    case Op::kBitCast:
    case Op::kCast: node.acknowledge("to"); break;
    case Op::kTranspose: layer.permutation = node.integers("perm"); break;
    case Op::kSlice:
      layer.starts = node.integers("starts");
      layer.steps = node.integers("steps");
      [[fallthrough]];
    case Op::kReshape:
    case Op::kExpand: node.acknowledge("shape"); break;
    case Op::kPad:
      layer.pads = node.integers("pads");
      layer.fill = node.real("value");
      break;
    default: break;
  }
}

void read_lists_again(Layer& layer) {
  switch (layer.op) {
    case Op::kConv:
      layer.window = read_window(layer.node, layer.node.input(1).dims().subspan(2));
      return;
    case Op::kQMatMul:
      layer.quantisation.zeros = layer.node.integers("w_zero");
      layer.quantisation.scales = layer.node.reals("multiplier");
      return;
    case Op::kAttention:
    case Op::kDynamicQuantize:
    case Op::kGemm:
    case Op::kLayerNorm:
    case Op::kRmsNorm:
    case Op::kReshape: return;
    default: read_attributes(layer);
  }
}

Layer::Layer(const sdk::Node& source)
    : node(source), nodes{source.index()}, output(source.output()) {
  const Operator* known = std::ranges::find(kOperators, node.op(), &Operator::name);
  if (known == std::end(kOperators) || !node.domain().empty())
    throw sdk::Unsupported("has no kernel for the operator " + std::string(node.op()));
  op = known->op;
  traits = known->traits;
  std::size_t count = node.input_count();
  while (count > 1 && !node.has_input(count - 1)) --count;
  inputs.reserve(count);
  for (std::size_t i = 0; i < count; ++i) inputs.push_back(node.input(i));
  for (std::size_t i = 1; i < node.output_count(); ++i) further_outputs.push_back(node.output(i));
  const auto is_unknown = [](const sdk::Value& value) {
    return sdk::element_size(value.type()) == 0;
  };
  if (is_unknown(output) || std::ranges::any_of(inputs, is_unknown))
    throw sdk::Unsupported("unknown element type");
  if (has(kProduct) && count == 3) take_third_input(*this);
  if (op == Op::kFunction) activation = read_activation(node, known->function);
  read_attributes(*this);
}

}  // namespace tandem::common
