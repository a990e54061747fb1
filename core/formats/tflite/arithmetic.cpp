// Activations, operators that work element by element, and reductions.
#include <algorithm>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/tflite/layer.hpp"
#include "graph/functions.hpp"

namespace tandem::tflite {
namespace {

/// Gives the only output of an operator.
using Formula = std::function<Placed(TfliteLayer&)>;
using Formulas = std::map<std::string_view, Formula>;
using Renamings = std::initializer_list<std::pair<const char*, const char*>>;

Placed square(TfliteLayer& layer, const Placed& x) { return layer.broadcast("Mul", {x, x}); }

Placed negation(TfliteLayer& layer, const Placed& truth) {
  return layer.broadcast("Equal", {truth, layer.constant({}, {0}, DataType::kBool)});
}

Placed binary(TfliteLayer& layer, const std::string& op) {
  return layer.broadcast(op, {layer.input(0), layer.input(1)});
}

Placed floor_division(TfliteLayer& layer) {
  if (is_float(layer.type(layer.input()))) return layer.unary("Floor", binary(layer, "Div"));
  // Div goes towards zero, which is one too high where the two kinds of remainder differ.
  const Placed quotient = binary(layer, "Div");
  const Placed remainder =
      layer.broadcast("Sub", {layer.input(), layer.broadcast("Mul", {quotient, layer.input(1)})});
  const Placed is_high =
      negation(layer, layer.broadcast("Equal", {remainder, binary(layer, "Mod")}));
  return layer.broadcast("Sub", {quotient, layer.cast(is_high, layer.type(quotient))});
}

Placed sum_of_inputs(TfliteLayer& layer) {
  Placed sum = layer.input();
  for (std::size_t i = 1; i < layer.input_count(); ++i)
    sum = layer.broadcast("Add", {sum, layer.input(i)});
  return sum;
}

/// In the first version of SELECT, a list of conditions chooses along the first axis.
Placed select_rows(TfliteLayer& layer) {
  std::vector<Placed> operands{layer.input(0), layer.input(1), layer.input(2)};
  if (operands[0].rank() == 1 && operands[1].rank() > 1) {
    Dims column(operands[1].rank(), 1);
    column[0] = operands[0].shape[0];
    operands[0] = operands[0].reshaped(column);
  }
  return layer.broadcast("Where", operands);
}

std::int64_t last_axis(TfliteLayer& layer) { return layer.axis(-1, layer.input().rank()); }

Placed softmax(TfliteLayer& layer) {
  Placed x = layer.input();
  x.value = layer.scale(x.value, layer.options().beta);
  return layer.along("Softmax", x, last_axis(layer));
}

Placed log_softmax(TfliteLayer& layer) {
  const Placed x = layer.input();
  const Placed shifted = layer.broadcast("Sub", {x, layer.along("ReduceMax", x, last_axis(layer))});
  const Placed total = layer.along("ReduceSum", layer.unary("Exp", shifted), last_axis(layer));
  return layer.broadcast("Sub", {shifted, layer.unary("Log", total)});
}

Placed l2_normalisation(TfliteLayer& layer) {
  constexpr float kLeastNorm = 1e-6F;  // The format's.
  const Placed x = layer.input();
  const Placed norm =
      layer.unary("Sqrt", layer.along("ReduceSum", square(layer, x), last_axis(layer)));
  return layer.broadcast("Div", {x, layer.unary("Clip", norm, {{"min", kLeastNorm}})});
}

Dims without(const Dims& shape, const std::set<std::int64_t>& axes) {
  Dims rest;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis)
    if (!axes.contains(axis)) rest.push_back(shape[axis]);
  return rest;
}

/// An order that makes the tensor an NCHW image whose rows and columns are these axes.
std::optional<Ints> image_order(const Placed& x, const std::set<std::int64_t>& axes) {
  if (x.rank() != 4) return {};
  for (const Ints& order : {x.easiest_order(), kChannelsFirst})
    if (axes == std::set{order[2], order[3]}) return order;
  return {};
}

/// `pooling` is the same reduction over an image, if core has it.
Placed reduction(TfliteLayer& layer, const char* op, const char* pooling) {
  Placed x = layer.input();
  std::set<std::int64_t> axes;
  for (const std::int64_t axis : layer.integers(1)) axes.insert(layer.axis(axis, x.rank()));
  const auto order = image_order(x, axes);
  if (order && pooling != nullptr && !x.shape.has_zero() && layer.type(x) == DataType::kFloat32) {
    const Dims window{x.shape[(*order)[2]], x.shape[(*order)[3]]};
    x = layer.placed(layer.add(pooling, {layer.arranged(x, *order)}, {{"kernel_shape", window}}),
                     *order);
  } else if (!is_float(layer.type(x))) {
    const Ints lying = x.easiest_order();
    std::vector<bool> marked;
    for (const std::int64_t axis : lying) marked.push_back(axes.contains(axis));
    x = layer.placed(layer.reduce(op, layer.arranged(x, lying), marked), lying);
  } else {
    for (const std::int64_t axis : axes) x = layer.along(op, x, axis);
  }
  return layer.options().keep_dims ? x : x.reshaped(without(x.shape, axes));
}

Placed best_index(TfliteLayer& layer, std::int64_t largest) {
  const Placed x = layer.input();
  const std::int64_t axis = layer.axis(layer.integers(1, 1)[0], x.rank());
  const Placed index = layer.along("TopK", x, axis, {{"k", std::int64_t{1}}, {"largest", largest}});
  return layer.cast(index, layer.output_type()).reshaped(without(x.shape, {axis}));
}

void top_k(TfliteLayer& layer) {
  const Placed x = layer.input();
  const Placed indices = layer.along("TopK", x, last_axis(layer), {{"k", layer.integers(1, 1)[0]}});
  const Ints& order = indices.order;
  const ValueId values = layer.add("GatherElements", {layer.arranged(x, order), indices.value},
                                   {{"axis", inverse(order).back()}});
  layer.set_output(layer.placed(values, order));
  layer.set_output(layer.cast(indices, layer.output_type(1)), 1);
}

void add_unary_formulas(Formulas& formulas) {
  for (const graph::Function& function : graph::functions()) {
    if (function.tflite_name.empty()) continue;
    formulas[function.tflite_name] = [core = std::string(function.name)](TfliteLayer& layer) {
      return layer.unary(core, layer.input());
    };
  }
  const auto clip = [](float low, float high) {
    return [=](TfliteLayer& layer) { return layer.clip(layer.input(), low, high); };
  };
  formulas["RELU6"] = clip(0, 6);
  formulas["RELU_N1_TO_1"] = clip(-1, 1);
  formulas["RELU_0_TO_1"] = clip(0, 1);
  formulas["LEAKY_RELU"] = [](TfliteLayer& layer) {
    return layer.unary("LeakyRelu", layer.input(), {{"alpha", layer.options().alpha}});
  };
  formulas["GELU"] = [](TfliteLayer& layer) {
    const std::string form = layer.options().approximate ? "tanh" : "none";
    return layer.unary("Gelu", layer.input(), {{"approximate", form}});
  };
  formulas["RSQRT"] = [](TfliteLayer& layer) {
    const Placed root = layer.unary("Sqrt", layer.input());
    return layer.broadcast("Div", {layer.constant({}, {1}, layer.type(root)), root});
  };
  formulas["SQUARE"] = [](TfliteLayer& layer) { return square(layer, layer.input()); };
  formulas["LOGICAL_NOT"] = [](TfliteLayer& layer) { return negation(layer, layer.input()); };
  formulas["CAST"] = [](TfliteLayer& layer) { return layer.cast_input(); };
  // Reading an input and setting an output convert them.
  for (const char* name : {"DEQUANTIZE", "QUANTIZE"})
    formulas[name] = [](TfliteLayer& layer) { return layer.input(); };
}

void add_binary_formulas(Formulas& formulas) {
  for (const auto& [name, op] : Renamings{{"ADD", "Add"},
                                          {"SUB", "Sub"},
                                          {"MUL", "Mul"},
                                          {"DIV", "Div"},
                                          {"POW", "Pow"},
                                          {"FLOOR_MOD", "Mod"},
                                          {"MINIMUM", "Min"},
                                          {"MAXIMUM", "Max"},
                                          {"PRELU", "PRelu"},
                                          {"EQUAL", "Equal"},
                                          {"LESS", "Less"},
                                          {"LESS_EQUAL", "LessOrEqual"},
                                          {"LOGICAL_AND", "And"},
                                          {"LOGICAL_OR", "Or"}}) {
    formulas[name] = [core = op](TfliteLayer& layer) { return binary(layer, core); };
  }
  const auto swapped = [](const char* op) {
    return
        [=](TfliteLayer& layer) { return layer.broadcast(op, {layer.input(1), layer.input(0)}); };
  };
  formulas["GREATER"] = swapped("Less");
  formulas["GREATER_EQUAL"] = swapped("LessOrEqual");
  formulas["NOT_EQUAL"] = [](TfliteLayer& layer) {
    return negation(layer, binary(layer, "Equal"));
  };
  formulas["SQUARED_DIFFERENCE"] = [](TfliteLayer& layer) {
    return square(layer, binary(layer, "Sub"));
  };
  formulas["FLOOR_DIV"] = floor_division;
  formulas["ADD_N"] = sum_of_inputs;
  formulas["SELECT"] = select_rows;
  formulas["SELECT_V2"] = [](TfliteLayer& layer) {
    return layer.broadcast("Where", layer.inputs());
  };
}

void add_axis_formulas(Formulas& formulas) {
  const auto reduce = [](const char* op, const char* pooling = nullptr) {
    return [=](TfliteLayer& layer) { return reduction(layer, op, pooling); };
  };
  formulas["MEAN"] = reduce("ReduceMean", "AveragePool");
  formulas["REDUCE_MAX"] = reduce("ReduceMax", "MaxPool");
  formulas["REDUCE_MIN"] = reduce("ReduceMin");
  formulas["REDUCE_ANY"] = reduce("ReduceMax");
  formulas["REDUCE_ALL"] = reduce("ReduceMin");
  formulas["REDUCE_PROD"] = reduce("ReduceProd");
  formulas["SUM"] = reduce("ReduceSum");
  formulas["ARG_MAX"] = [](TfliteLayer& layer) { return best_index(layer, 1); };
  formulas["ARG_MIN"] = [](TfliteLayer& layer) { return best_index(layer, 0); };
  formulas["SOFTMAX"] = softmax;
  formulas["LOG_SOFTMAX"] = log_softmax;
  formulas["L2_NORMALIZATION"] = l2_normalisation;
}

}  // namespace

void add_arithmetic_lowerings(Lowerings& table) {
  Formulas formulas;
  add_unary_formulas(formulas);
  add_binary_formulas(formulas);
  add_axis_formulas(formulas);
  for (const auto& [name, formula] : formulas)
    table[name] = [compute = formula](TfliteLayer& layer) { layer.set_output(compute(layer)); };
  table["TOPK_V2"] = top_k;
}

}  // namespace tandem::tflite
