#include "simd/graph/layer.hpp"

#include <string>
#include <string_view>
#include <utility>

#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

template <class T, size_t N>
std::optional<T> look_up(const std::pair<std::string_view, T> (&table)[N], std::string_view name) {
  for (const auto& [key, value] : table) {
    if (key == name) return value;
  }
  return std::nullopt;
}

constexpr std::pair<std::string_view, Kind> kKinds[] = {{"Conv", Kind::kConv},
                                                        {"Gemm", Kind::kGemm},
                                                        {"MatMul", Kind::kMatMul},
                                                        {"MaxPool", Kind::kMaxPool},
                                                        {"AveragePool", Kind::kAveragePool},
                                                        {"LRN", Kind::kLrn},
                                                        {"BatchNormalization", Kind::kBatchNorm},
                                                        {"Concat", Kind::kConcat},
                                                        {"Reshape", Kind::kReshape},
                                                        {"Transpose", Kind::kTranspose},
                                                        {"ConvTranspose", Kind::kConvTranspose},
                                                        {"Slice", Kind::kSlice},
                                                        {"Expand", Kind::kExpand},
                                                        {"Pad", Kind::kPad},
                                                        {"Gather", Kind::kGather},
                                                        {"GatherElements", Kind::kGatherElements},
                                                        {"Cast", Kind::kCast},
                                                        {"Resize", Kind::kResize},
                                                        {"LayerNormalization", Kind::kLayerNorm},
                                                        {"Softmax", Kind::kSoftmax}};

constexpr std::pair<std::string_view, Kind> kQuantisedKinds[] = {
    {"Quantize", Kind::kQuantize}, {"Dequantize", Kind::kDequantize},    {"Lookup", Kind::kLookup},
    {"QConv", Kind::kQConv},       {"QMatMul", Kind::kQMatMul},          {"QAdd", Kind::kQAdd},
    {"QMul", Kind::kQMul},         {"QAveragePool", Kind::kQAveragePool}};

constexpr std::pair<std::string_view, Function> kFunctions[] = {
    {"Relu", Function::kClamp},
    {"Clip", Function::kClamp},
    {"LeakyRelu", Function::kLeakyRelu},
    {"Elu", Function::kElu},
    {"Sigmoid", Function::kSigmoid},
    {"Tanh", Function::kTanh},
    {"Softplus", Function::kSoftplus},
    {"HardSigmoid", Function::kHardSigmoid},
    {"HardSwish", Function::kHardSwish},
    {"Gelu", Function::kGelu},
    {"Abs", Function::kAbs},
    {"Neg", Function::kNeg},
    {"Sqrt", Function::kSqrt},
    {"Exp", Function::kExp},
    {"Log", Function::kLog},
    {"Erf", Function::kErf},
    {"Sin", Function::kSin},
    {"Cos", Function::kCos},
    {"Floor", Function::kFloor},
    {"Ceil", Function::kCeil},
    {"Round", Function::kRound},
    {"Sign", Function::kSign}};

constexpr std::pair<std::string_view, Arithmetic> kArithmetic[] = {
    {"Add", Arithmetic::kAdd},    {"Sub", Arithmetic::kSub},     {"Mul", Arithmetic::kMul},
    {"Div", Arithmetic::kDiv},    {"Pow", Arithmetic::kPow},     {"Min", Arithmetic::kMin},
    {"Max", Arithmetic::kMax},    {"PRelu", Arithmetic::kPRelu}, {"Mod", Arithmetic::kMod},
    {"Where", Arithmetic::kWhere}};

constexpr std::pair<std::string_view, Arithmetic> kReductions[] = {{"ReduceSum", Arithmetic::kAdd},
                                                                   {"ReduceMean", Arithmetic::kAdd},
                                                                   {"ReduceProd", Arithmetic::kMul},
                                                                   {"ReduceMin", Arithmetic::kMin},
                                                                   {"ReduceMax", Arithmetic::kMax}};

constexpr std::pair<std::string_view, Method> kMethods[] = {
    {"gemm", Method::kGemm}, {"direct", Method::kDirect}, {"winograd", Method::kWinograd}};

Dims sizes(std::span<const std::int64_t> numbers) { return {numbers.begin(), numbers.end()}; }

Activation parse_activation(const sdk::Node& node, Function function) {
  Activation activation{function};
  if (node.is("Relu")) activation.clamp.min = 0;
  if (node.is("Clip")) activation.clamp = {node.real("min"), node.real("max")};
  if (node.is("LeakyRelu") || node.is("Elu") || node.is("HardSigmoid")) {
    activation.alpha = node.real("alpha");
  }
  if (node.is("HardSigmoid")) activation.beta = node.real("beta");
  if (node.is("Gelu") && node.text("approximate") == "tanh") {
    activation.function = Function::kGeluTanh;
  }
  return activation;
}

Window parse_window(const sdk::Node& node, const Dims& taps) {
  const Dims strides = sizes(node.integers("strides"));
  const Dims dilations = sizes(node.integers("dilations"));
  const Dims pads = sizes(node.integers("pads"));
  const auto axis = [&](size_t i) {
    return Axis{taps.at(i), strides.at(i), dilations.at(i), pads.at(i), pads.at(i + 2)};
  };
  return {axis(0), axis(1)};
}

/// Moves an optional third input out of the list.
std::optional<size_t> take_third(Layer& layer) {
  if (layer.inputs.size() < 3) return std::nullopt;
  const size_t third = layer.inputs[2];
  layer.inputs.pop_back();
  return third;
}

void parse_attributes(const sdk::Node& node, Layer& layer) {
  switch (layer.kind) {
    case Kind::kConvTranspose: node.acknowledge("output_padding"); [[fallthrough]];
    case Kind::kQConv:
    case Kind::kConv:
      layer.window = parse_window(node, sizes(node.input(1).dims().subspan(2)));
      layer.groups = static_cast<size_t>(node.integer("group"));
      layer.method = look_up(kMethods, node.hint("method").value_or("")).value_or(Method::kAny);
      layer.bias = take_third(layer);
      break;
    case Kind::kQMatMul: layer.bias = take_third(layer); break;
    case Kind::kGemm:
      layer.product_scale = node.real("alpha");
      layer.addend_scale = node.real("beta");
      layer.transposes_left = node.integer("transA") != 0;
      layer.transposes_right = node.integer("transB") != 0;
      layer.addend = take_third(layer);
      // Times 0, an infinity or a NaN in C would still reach the result.
      if (layer.addend_scale == 0) layer.addend.reset();
      if (!layer.addend) layer.addend_scale = 1;
      break;
    case Kind::kQAveragePool:
    case Kind::kAveragePool:
      layer.counts_padding = node.integer("count_include_pad") != 0;
      [[fallthrough]];
    case Kind::kQMaxPool:
    case Kind::kMaxPool:
      layer.window = parse_window(node, sizes(node.integers("kernel_shape")));
      node.acknowledge("ceil_mode");
      break;
    case Kind::kLrn: {
      const auto size = static_cast<size_t>(node.integer("size"));
      const auto channels = static_cast<size_t>(node.input(0).dim(1));
      layer.lrn = {std::min((size - 1) / 2, channels), std::min(size / 2, channels),
                   node.real("alpha") / static_cast<float>(size), node.real("bias"),
                   node.real("beta")};
      break;
    }
    case Kind::kBatchNorm: layer.epsilon = node.real("epsilon"); break;
    case Kind::kLayerNorm: layer.epsilon = node.real("epsilon"); [[fallthrough]];
    case Kind::kReduce:
    case Kind::kGather:
    case Kind::kGatherElements:
    case Kind::kConcat:
    case Kind::kSoftmax: layer.axis = static_cast<size_t>(node.integer("axis")); break;
    case Kind::kQPad:
    case Kind::kPad:
      layer.starts = sizes(node.integers("pads"));
      layer.fill = node.real("value");
      break;
    case Kind::kResize:
      layer.row_taps = sdk::resize_taps(node, 0);
      layer.column_taps = sdk::resize_taps(node, 1);
      break;
    case Kind::kCast: node.acknowledge("to"); break;
    case Kind::kSlice:
      layer.starts = sizes(node.integers("starts"));
      layer.steps.assign(node.integers("steps").begin(), node.integers("steps").end());
      [[fallthrough]];
    case Kind::kExpand:
    case Kind::kReshape: node.acknowledge("shape"); break;
    case Kind::kTranspose: layer.permutation = sizes(node.integers("perm")); break;
    default: break;
  }
}

void check_types(const sdk::Node& node, Kind kind) {
  const std::int32_t output = node.output().type();
  switch (kind) {
    case Kind::kConcat:
    case Kind::kReshape:
    case Kind::kTranspose:
    case Kind::kSlice:
    case Kind::kExpand:
    case Kind::kGather:
    case Kind::kGatherElements:
      if (sdk::element_size(output) == 0) throw sdk::Unsupported("unknown element type");
      return;
    case Kind::kCast:
      if (can_cast(node.input(0).type(), output)) return;
      throw sdk::Unsupported("has no cast between these two types");
    case Kind::kInt32Arithmetic: return;
    default:
      if (!node.is("Where") || output != TANDEM_FLOAT32)
        node.require_type(TANDEM_FLOAT32, "float32");
  }
}

}  // namespace

Dims Layer::all_inputs() const {
  Dims all = inputs;
  if (bias) all.push_back(*bias);
  if (addend) all.push_back(*addend);
  return all;
}

Dims dims_of(const sdk::Value& value) { return sizes(value.dims()); }

Layer parse_layer(const sdk::Node& node) {
  const std::string_view op = node.domain().empty() ? node.op() : "";
  const bool in_bytes = is_8_bit(node.output().type());
  Layer layer{};
  if (const auto kind = look_up(kKinds, op)) {
    layer.kind = *kind;
    if (in_bytes && kind == Kind::kMaxPool) layer.kind = Kind::kQMaxPool;
    if (in_bytes && kind == Kind::kPad) layer.kind = Kind::kQPad;
  } else if (const auto quantised = look_up(kQuantisedKinds, op)) {
    layer.kind = *quantised;
  } else if (const auto function = look_up(kFunctions, op)) {
    layer.kind = Kind::kActivation;
    layer.activation = parse_activation(node, *function);
  } else if (const auto arithmetic = look_up(kArithmetic, op)) {
    const bool wraps = node.output().type() == TANDEM_INT32 &&
                       (node.is("Add") || node.is("Sub") || node.is("Mul"));
    layer.kind = wraps ? Kind::kInt32Arithmetic : Kind::kArithmetic;
    layer.arithmetic = *arithmetic;
    if (node.is("Mod") && node.integer("fmod") == 0)
      throw sdk::Unsupported("takes Mod only with fmod");
  } else if (const auto reduction = look_up(kReductions, op)) {
    layer.kind = Kind::kReduce;
    layer.arithmetic = *reduction;
    layer.averages = node.is("ReduceMean");
  } else {
    throw sdk::Unsupported("has no kernel for the operator " + std::string(node.op()));
  }
  if (layer.is_quantised()) {
    layer.quantisation = parse_quantisation(node, layer);
  } else {
    check_types(node, layer.kind);
  }
  layer.name = node.name();
  layer.nodes = {node.index()};
  layer.output = node.output().index();
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.has_input(i)) layer.inputs.push_back(node.input(i).index());
  }
  parse_attributes(node, layer);
  return layer;
}

ConvolutionShape shape_of(const Layer& layer, const Dims& input, const Dims& output) {
  const auto channels_last = [](const Dims& d) { return Dims{d[0], d[2], d[3], d[1]}; };
  return {layer.window, layer.groups, channels_last(input), channels_last(output)};
}

}  // namespace tandem::simd
