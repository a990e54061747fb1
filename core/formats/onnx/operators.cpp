// Lowers ONNX's arithmetic, activations and reshapes, and holds the table of all operators.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/term.hpp"
#include "graph/functions.hpp"

namespace tandem::onnx {
namespace {

using graph::Constant;
using graph::Ints;
using graph::ValueId;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// ---- Nodes that vanish ----

void lower_identity(OnnxLayer& layer) { layer.pass_input_through(); }

void require_inference(OnnxLayer& layer, bool training) {
  if (training || (layer.opset() < 7 && layer.take_int("is_test", 0) == 0))
    layer.refuse("it is in training mode; export the network for inference");
}

void lower_dropout(OnnxLayer& layer) {
  require_inference(layer,
                    layer.has_input(2) && layer.integer_input(2, "training mode") != Ints{0});
  layer.take_any("ratio");
  layer.take_any("seed");
  if (layer.has_output(1)) {
    const ValueId kept =
        layer.scalar(1, layer.opset() < 10 ? layer.input_type(0) : DataType::kBool);
    layer.set_output(layer.expand(kept, layer.dims(layer.input(0))), 1);
  }
  layer.pass_input_through();
}

void lower_constant(OnnxLayer& layer) {
  if (const auto value = layer.take_any("value"); value && std::holds_alternative<Constant>(*value))
    return layer.set_output(std::get<Constant>(*value));
  if (const auto value = layer.take<float>("value_float"))
    return layer.set_output(constant_of<float>({*value}, {}));
  if (const auto value = layer.take<std::int64_t>("value_int"))
    return layer.set_output(constant_of<std::int64_t>({*value}, {}));
  if (const auto values = layer.take<std::vector<float>>("value_floats"))
    return layer.set_output(constant_of(*values, {std::ssize(*values)}));
  if (const auto values = layer.take<Ints>("value_ints"))
    return layer.set_output(constant_of(*values, {std::ssize(*values)}));
  layer.refuse("only dense tensors of numbers are supported");
}

void cast_to(OnnxLayer& layer, DataType type) {
  layer.take_any("saturate");  // These concern only the 8-bit floats.
  layer.take_any("round_mode");
  layer.set_output(layer.cast(layer.input(0), layer.declared_input_type(0), type), 0, type);
}

void lower_cast(OnnxLayer& layer) {
  const auto number = layer.require<std::int64_t>("to");
  const auto type = data_type(number);
  if (!type) layer.refuse(fmt::format("ONNX's element type {} is not supported", number));
  cast_to(layer, *type);
}

void lower_cast_like(OnnxLayer& layer) { cast_to(layer, layer.declared_input_type(1)); }

// ---- Arithmetic ----

/// Aligns `operand` with the axes of `other` from `axis` on, as opsets before 7 do.
ValueId aligned_at(OnnxLayer& layer, ValueId operand, ValueId other, std::int64_t axis) {
  const std::int64_t rank = std::ssize(layer.dims(other));
  Dims shape = layer.dims(operand);
  shape.resize(std::max(std::ssize(shape), rank - layer.positive_axis(axis, rank)), 1);
  return layer.reshape(operand, shape);
}

std::vector<ValueId> two_operands(OnnxLayer& layer) {
  auto inputs = layer.inputs();
  if (inputs.size() != 2) layer.refuse("it needs two inputs");
  if (layer.opset() < 7) {
    layer.take_any("broadcast");
    if (const auto axis = layer.take<std::int64_t>("axis"))
      inputs[1] = aligned_at(layer, inputs[1], inputs[0], *axis);
    if (layer.op() == "PRelu" && layer.dims(inputs[0]).size() > 2 &&
        layer.dims(inputs[1]).size() == 1)
      inputs[1] = aligned_at(layer, inputs[1], inputs[0], 1);
  }
  return inputs;
}

void lower_binary(OnnxLayer& layer) {
  const auto inputs = two_operands(layer);
  layer.set_output(layer.add(layer.op(), inputs, layer.take_rest()));
}

/// Those of an operator whose result jumps, so that it must see 16-bit floats exactly.
std::vector<ValueId> exact_operands(OnnxLayer& layer) {
  auto inputs = two_operands(layer);
  for (const std::size_t i : {0, 1})
    inputs[i] = layer.rounded(inputs[i], layer.declared_input_type(i));
  return inputs;
}

void lower_exact_binary(OnnxLayer& layer) {
  const auto inputs = exact_operands(layer);
  layer.set_output(layer.add(layer.op(), inputs, layer.take_rest()));
}

void lower_to_whole(OnnxLayer& layer) {
  layer.set_output(
      layer.add(layer.op(), {layer.rounded(layer.input(0), layer.declared_input_type(0))}));
}

bool has_whole_exponent(OnnxLayer& layer) {
  if (!is_float(layer.input_type(1))) return true;
  const auto exponent = layer.constant_input(1);
  if (!exponent || element_count(exponent->shape()) != 1) return false;
  const double number = layer.real_input(1, "exponent")[0];
  return number >= 0 && number < 64 && number == std::floor(number);
}

void lower_pow(OnnxLayer& layer) {
  auto inputs = two_operands(layer);
  const DataType type = layer.type(inputs[0]);
  DataType common = type;
  if (!is_float(type) && type != layer.type(inputs[1]))
    common = has_whole_exponent(layer) ? DataType::kInt64 : DataType::kFloat64;
  for (ValueId& input : inputs) input = layer.cast(input, common);
  layer.set_output(layer.cast(layer.add("Pow", inputs), type));
}

void lower_greater(OnnxLayer& layer) {
  const auto inputs = exact_operands(layer);
  layer.set_output(
      layer.add(layer.op() == "Greater" ? "Less" : "LessOrEqual", {inputs[1], inputs[0]}));
}

ValueId negated(OnnxLayer& layer, ValueId truth) {
  return layer.add("Equal", {truth, layer.scalar(0, DataType::kBool)});
}

void lower_not(OnnxLayer& layer) { layer.set_output(negated(layer, layer.input(0))); }

void lower_xor(OnnxLayer& layer) {
  layer.set_output(negated(layer, layer.add("Equal", two_operands(layer))));
}

void lower_is_nan(OnnxLayer& layer) {
  layer.set_output(negated(layer, layer.add("Equal", {layer.input(0), layer.input(0)})));
}

ValueId combine_all(OnnxLayer& layer, const std::string& op) {
  ValueId result = layer.input(0);
  for (std::size_t i = 1; i < layer.input_count(); ++i)
    result = layer.add(op, {result, layer.input(i)});
  return result;
}

void lower_min_or_max(OnnxLayer& layer) { layer.set_output(combine_all(layer, layer.op())); }

void lower_sum(OnnxLayer& layer) { layer.set_output(combine_all(layer, "Add")); }

void lower_mean(OnnxLayer& layer) {
  const ValueId sum = combine_all(layer, "Add");
  const auto count = static_cast<float>(layer.input_count());
  if (layer.type(sum) == DataType::kFloat32) return layer.set_output(layer.scale(sum, 1 / count));
  layer.set_output(layer.add("Div", {sum, layer.scalar(count, layer.type(sum))}));
}

void lower_reciprocal(OnnxLayer& layer) {
  layer.set_output(layer.add("Div", {layer.scalar(1, layer.input_type(0)), layer.input(0)}));
}

void lower_gemm(OnnxLayer& layer) {
  if (layer.opset() < 7) layer.take_any("broadcast");
  const Term a = operand(layer, 0);
  if (a.rank() == 2 || a.rank() == 0 || layer.opset() < 29) return lower_unchanged(layer);
  // A stack of matrices, or a vector, is multiplied as the rows of one matrix.
  Ints order(a.rank());
  std::iota(order.begin(), order.end(), 0);
  if (layer.take_int("transA", 0) != 0 && a.rank() > 1)
    std::swap(order.back(), order[a.rank() - 2]);
  const Term stack = a.transpose(order);
  const Dims rows = axes_of(stack.dims(), 0, a.rank() - 1);
  const float beta = layer.take<float>("beta").value_or(1);
  const Term product = stack.reshape({rows.count(), stack.dim(-1)})
                           .combine("Gemm", {operand(layer, 1)}, layer.take_rest());
  const Term y = product.reshape(joined(rows, {product.dim(1)}));
  const Term sum = layer.has_input(2) && beta != 0 ? y + operand(layer, 2) * beta : y;
  if (sum.dims() != y.dims()) layer.refuse("its C does not broadcast to its result");
  sum.set_as_output();
}

void lower_matmul(OnnxLayer& layer) {
  ValueId a = layer.input(0);
  ValueId b = layer.input(1);
  const bool a_is_vector = layer.dims(a).size() == 1;
  const bool b_is_vector = layer.dims(b).size() == 1;
  if (a_is_vector) a = layer.reshape(a, {1, layer.dims(a)[0]});
  if (b_is_vector) b = layer.reshape(b, {layer.dims(b)[0], 1});
  const ValueId product = layer.add(layer.op(), {a, b}, layer.take_rest());
  Dims shape = layer.dims(product);
  if (a_is_vector) shape.erase(shape.end() - 2);
  if (b_is_vector) shape.pop_back();
  layer.set_output(layer.reshape(product, shape));
}

void lower_batch_norm(OnnxLayer& layer) {
  // Before the attribute existed, asking for the running statistics meant training.
  require_inference(layer, layer.take_int("training_mode", 0) != 0 || layer.has_output(1));
  layer.take_any("momentum");
  layer.take_any("spatial");  // Its other meaning needs vectors of a shape that core refuses.
  lower_unchanged(layer);
}

// ---- Activations ----

/// Unset if the bound is computed.
std::optional<float> clip_bound(OnnxLayer& layer, std::size_t index, const char* attribute,
                                float unbounded) {
  if (!layer.has_input(index)) return layer.take<float>(attribute).value_or(unbounded);
  const auto bound = layer.constant_input(index);
  if (!bound) return {};
  if (element_count(bound->shape()) != 1)
    layer.refuse(fmt::format("its {} is {}, not a scalar", attribute, to_string(bound->shape())));
  return bound->converted(DataType::kFloat32).read().values<float>()[0];
}

void lower_clip(OnnxLayer& layer) {
  const auto low = clip_bound(layer, 1, "min", -kInfinity);
  const auto high = clip_bound(layer, 2, "max", kInfinity);
  ValueId value = layer.input(0);
  if (low && high && (layer.type(value) == DataType::kFloat32 || layer.opset() < 11)) {
    // Where the bounds cross, ONNX gives the upper one.
    value = layer.add("Clip", {value}, {{"min", std::min(*low, *high)}, {"max", *high}});
  } else {
    if (layer.has_input(1)) value = layer.add("Max", {value, layer.input(1)});
    if (layer.has_input(2)) value = layer.add("Min", {value, layer.input(2)});
  }
  layer.set_output(value);
}

void lower_selu(OnnxLayer& layer) {
  const float alpha = layer.take<float>("alpha").value_or(1.67326319F);
  const float gamma = layer.take<float>("gamma").value_or(1.05070102F);
  layer.set_output(layer.scale(layer.add("Elu", {layer.input(0)}, {{"alpha", alpha}}), gamma));
}

void lower_softsign(OnnxLayer& layer) {
  const ValueId x = layer.input(0);
  const ValueId divisor = layer.add("Add", {layer.add("Abs", {x}), layer.scalar(1, layer.type(x))});
  layer.set_output(layer.add("Div", {x, divisor}));
}

void lower_swish(OnnxLayer& layer) {
  const ValueId x = layer.input(0);
  const ValueId scaled = layer.scale(x, layer.take<float>("alpha").value_or(1));
  layer.set_output(layer.add("Mul", {x, layer.add("Sigmoid", {scaled})}));
}

void lower_mish(OnnxLayer& layer) {
  const ValueId x = layer.input(0);
  layer.set_output(layer.add("Mul", {x, layer.add("Tanh", {layer.add("Softplus", {x})})}));
}

// ---- Shapes ----

void lower_reshape(OnnxLayer& layer) {
  Dims shape = layer.sizes_input(1, "shape");
  const Dims own = layer.dims(layer.input(0));
  const bool keeps_zeros = layer.take_int("allowzero", 0) != 0;
  if (keeps_zeros && shape.has_zero() && !own.has_zero())
    layer.refuse(fmt::format("cannot reshape {} to {}", to_string(own), to_string(shape)));
  // The core operator would keep the zeros of an empty tensor.
  for (std::size_t i = 0; !keeps_zeros && i < std::min(shape.size(), own.size()); ++i)
    if (shape[i] == 0) shape[i] = own[i];
  layer.set_output(layer.add("Reshape", {layer.input(0)}, {{"shape", shape}}));
}

void lower_flatten(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  std::int64_t axis = layer.take_int("axis", 1);
  if (axis != std::ssize(shape)) axis = layer.positive_axis(axis, std::ssize(shape));
  const auto [rows, columns] = flattened(shape, axis);
  layer.set_output(layer.reshape(input, {rows, columns}));
}

void lower_squeeze(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  const Ints axes = layer.take_list(1, "axes").value_or(Ints());
  const auto named = layer.mark_axes(axes, shape.size());
  Dims squeezed;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (named[axis] && shape[axis] != 1)
      layer.refuse(fmt::format("axis {} of {} is not 1", axis, to_string(shape)));
    if (axes.empty() ? shape[axis] != 1 : !named[axis]) squeezed.push_back(shape[axis]);
  }
  layer.set_output(layer.reshape(input, squeezed));
}

void lower_unsqueeze(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  const auto axes = layer.take_list(1, "axes");
  if (!axes) layer.refuse("it has no axes");
  const auto added = layer.mark_axes(*axes, shape.size() + axes->size());
  Dims expanded;
  auto next = shape.begin();
  for (const bool is_added : added) expanded.push_back(is_added ? 1 : *next++);
  layer.set_output(layer.reshape(input, expanded));
}

void lower_block_move(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  const auto block = layer.require<std::int64_t>("blocksize");
  const std::string mode = layer.take_choice("mode", {"DCR", "CRD"});
  const bool to_space = layer.op() == "DepthToSpace";
  if (shape.size() != 4 || block < 1 || block > std::int64_t{kMaxElements} ||
      (to_space ? shape[1] % (block * block) : shape[2] % block) != 0 ||
      (!to_space && shape[3] % block != 0))
    layer.refuse(fmt::format("blocks of {} do not fit {}", block, to_string(shape)));

  const auto move = [&](const Dims& split, const Ints& order, const Dims& joined) {
    const ValueId moved = layer.add("Transpose", {layer.reshape(input, split)}, {{"perm", order}});
    layer.set_output(layer.reshape(moved, joined));
  };
  const Dim n = shape[0], c = shape[1], h = shape[2], w = shape[3], area = block * block;
  if (!to_space)
    move({n, c, h / block, block, w / block, block},
         mode == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4},
         {n, c * area, h / block, w / block});
  else if (mode == "DCR")
    move({n, block, block, c / area, h, w}, {0, 3, 4, 1, 5, 2},
         {n, c / area, h * block, w * block});
  else
    move({n, c / area, block, block, h, w}, {0, 1, 4, 2, 5, 3},
         {n, c / area, h * block, w * block});
}

OperatorTable make_table() {
  OperatorTable table{
      {"BatchNormalization", {lower_batch_norm}},
      {"Cast", {lower_cast}},
      {"CastLike", {lower_cast_like}},
      {"Clip", {lower_clip}},
      {"Constant", {lower_constant}},
      {"DepthToSpace", {lower_block_move}},
      {"Dropout", {lower_dropout, {2}}},
      {"Flatten", {lower_flatten}},
      {"Gemm", {lower_gemm}},
      {"Greater", {lower_greater}},
      {"GreaterOrEqual", {lower_greater}},
      {"Identity", {lower_identity}},
      {"IsNaN", {lower_is_nan}},
      {"MatMul", {lower_matmul}},
      {"Max", {lower_min_or_max}},
      {"Mean", {lower_mean}},
      {"Min", {lower_min_or_max}},
      {"Mish", {lower_mish}},
      {"Not", {lower_not}},
      {"Pow", {lower_pow}},
      {"Reciprocal", {lower_reciprocal}},
      {"Reshape", {lower_reshape, {1}}},
      {"Selu", {lower_selu}},
      {"Softsign", {lower_softsign}},
      {"SpaceToDepth", {lower_block_move}},
      {"Squeeze", {lower_squeeze, {1}}},
      {"Sum", {lower_sum}},
      {"Swish", {lower_swish}},
      {"Unsqueeze", {lower_unsqueeze, {1}}},
      {"Xor", {lower_xor}},
  };
  for (const char* op : {"Transpose", "Where"}) table[op] = {lower_unchanged};
  for (const char* op : {"Ceil", "Floor", "Round"}) table[op] = {lower_to_whole};
  for (const char* op : {"Add", "And", "Div", "Mul", "Or", "PRelu", "Sub"})
    table[op] = {lower_binary};
  for (const char* op : {"Equal", "Less", "LessOrEqual", "Mod"}) table[op] = {lower_exact_binary};
  for (const auto& more :
       {bit_operators, n_gram_operators, stepwise_operators, control_lowerings, formula_operators,
        indexing_operators, quantised_operators, random_operators, reducing_operators,
        sampling_operators, scattering_operators, signal_operators, transformer_operators,
        resizing_operators, window_operators})
    table.merge(more());
  table.merge(recurrent_operators());
  for (const graph::Function& function : graph::functions())
    table.emplace(function.name, Operator{lower_unchanged});
  return table;
}

}  // namespace

void lower_unchanged(OnnxLayer& layer) {
  layer.set_output(layer.add(layer.op(), layer.inputs(), layer.take_rest()));
}

const Operator* find_operator(std::string_view op) {
  static const OperatorTable table = make_table();
  const auto row = table.find(op);
  return row == table.end() ? nullptr : &row->second;
}

const Operator* find_operator(const Node& node) {
  if (node.domain.empty()) return find_operator(node.op);
  if (node.stays_whole) return nullptr;
  static const OperatorTable table = [] {
    OperatorTable all = microsoft_operators();
    all.merge(microsoft_decoder_operators());
    all.merge(microsoft_fusions());
    all.merge(microsoft_recurrent_operators());
    return all;
  }();
  static const OperatorTable classical = machine_learning_operators();
  if (node.domain != "com.microsoft" && node.domain != kMachineLearningDomain) return nullptr;
  const OperatorTable& own = node.domain == kMachineLearningDomain ? classical : table;
  const auto row = own.find(node.op);
  return row == own.end() ? nullptr : &row->second;
}

}  // namespace tandem::onnx
