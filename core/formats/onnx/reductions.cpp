// Lowers ONNX's operators that sum, rank or normalise along axes.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/layer.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

ValueId squared(OnnxLayer& layer, ValueId x) { return layer.add("Mul", {x, x}); }

ValueId log_sum_exp(OnnxLayer& layer, ValueId x, const std::vector<bool>& axes) {
  // A finite shift keeps the exponentials in range, and lets infinities through.
  ValueId shift = layer.reduce("ReduceMax", x, axes);
  if (layer.type(x) == DataType::kFloat32) {
    shift = layer.add("Clip", {shift}, {{"min", -FLT_MAX}, {"max", FLT_MAX}});
  } else {
    for (const auto& [op, bound] : {std::pair{"Max", -DBL_MAX}, {"Min", DBL_MAX}})
      shift = layer.add(op, {shift, layer.add_constant(constant_of<double>({bound}, {}))});
  }
  const ValueId terms = layer.add("Exp", {layer.add("Sub", {x, shift})});
  return layer.add("Add", {layer.add("Log", {layer.reduce("ReduceSum", terms, axes)}), shift});
}

ValueId reduced(OnnxLayer& layer, ValueId x, const std::vector<bool>& axes) {
  const std::string& op = layer.op();
  const DataType type = layer.type(x);
  if (!is_float(type) && (op == "ReduceL2" || op.starts_with("ReduceLog")))
    return layer.cast(reduced(layer, layer.cast(x, DataType::kFloat64), axes), type);
  const auto sum = [&](ValueId terms) { return layer.reduce("ReduceSum", terms, axes); };
  if (op == "ReduceL1") return sum(layer.add("Abs", {x}));
  if (op == "ReduceL2") return layer.add("Sqrt", {sum(squared(layer, x))});
  if (op == "ReduceSumSquare") return sum(squared(layer, x));
  if (op == "ReduceLogSum") return layer.add("Log", {sum(x)});
  if (op == "ReduceLogSumExp") return log_sum_exp(layer, x, axes);
  return layer.reduce(op, x, axes);
}

ValueId keep_or_drop(OnnxLayer& layer, ValueId value, const std::vector<bool>& axes) {
  if (layer.take_int("keepdims", 1) != 0) return value;
  const Dims kept = layer.dims(value);
  Dims shape;
  for (std::size_t axis = 0; axis < kept.size(); ++axis)
    if (!axes[axis]) shape.push_back(kept[axis]);
  return layer.reshape(value, shape);
}

void lower_reduction(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Ints named = layer.take_list(1, "axes").value_or(Ints());
  std::vector<bool> axes = layer.mark_axes(named, layer.dims(input).size());
  if (layer.take_int("noop_with_empty_axes", 0) == 0 && named.empty()) axes.flip();
  layer.set_output(keep_or_drop(layer, reduced(layer, input, axes), axes));
}

void lower_arg_extreme(OnnxLayer& layer) {
  ValueId value = layer.input(0);
  const Dims shape = layer.dims(value);
  const std::int64_t axis = layer.positive_axis(layer.take_int("axis", 0), std::ssize(shape));
  const bool from_the_end = layer.take_int("select_last_index", 0) != 0;
  const Dim last = shape[axis] - 1;
  if (from_the_end) value = layer.slice_axis(value, axis, last, shape[axis], -1);
  value = layer.add("TopK", {value},
                    {{"axis", axis}, {"k", 1}, {"largest", layer.op() == "ArgMax" ? 1 : 0}});
  if (from_the_end) value = layer.add("Sub", {layer.sizes({last}, {1}), value});
  layer.set_output(keep_or_drop(layer, value, layer.mark_axes({axis}, shape.size())));
}

/// The core operator has a fixed k. This takes the best up to the next power of two and cuts them
/// short, so that few graphs serve all sizes.
ValueId open_top_k(OnnxLayer& layer, ValueId x, std::int64_t axis, const Dim& k,
                   std::int64_t largest) {
  Dims shape = layer.dims(x);
  if (k < 0 || k > shape[axis])
    layer.refuse(fmt::format("cannot choose {} of {} elements", k.sample(), shape[axis].sample()));
  constexpr std::uint64_t kFewest = 64;
  const auto taken =
      static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(k.sample(), kFewest)));
  max(k, taken).pin();
  if (!surely_at_least(shape[axis], taken)) {
    // Nothing ranks lower than these, and among equals the earlier wins. NaN ranks highest.
    const float last = largest != 0 ? -INFINITY : is_float(layer.type(x)) ? NAN : INFINITY;
    shape[axis] = taken;
    x = layer.add("Concat", {x, layer.expand(layer.scalar(last, layer.type(x)), shape)},
                  {{"axis", axis}});
  }
  return layer.slice_axis(
      layer.add("TopK", {x}, {{"axis", axis}, {"k", taken}, {"largest", largest}}), axis, 0, k);
}

void lower_top_k(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims k =
      layer.has_input(1) ? layer.sizes_input(1, "k") : Dims{layer.require<std::int64_t>("k")};
  if (k.size() != 1) layer.refuse("its k is not one number");
  layer.take_any("sorted");
  const std::int64_t axis =
      layer.positive_axis(layer.take_int("axis", -1), std::ssize(layer.dims(input)));
  const std::int64_t largest = layer.take_int("largest", 1);
  const ValueId indices =
      k.is_fixed()
          ? layer.add("TopK", {input}, {{"axis", axis}, {"k", k[0].pin()}, {"largest", largest}})
          : open_top_k(layer, input, axis, k[0], largest);
  if (layer.has_output(0))
    layer.set_output(layer.add("GatherElements", {input, indices}, {{"axis", axis}}));
  if (layer.has_output(1)) layer.set_output(indices, 1);
}

void lower_softmax(OnnxLayer& layer) {
  const bool spans_later_axes = layer.opset() < 13;
  ValueId value = layer.input(0);
  const Dims shape = layer.dims(value);
  std::int64_t axis =
      layer.positive_axis(layer.take_int("axis", spans_later_axes ? 1 : -1), std::ssize(shape));
  if (const auto [rows, rest] = flattened(shape, axis);
      spans_later_axes && !surely_equal(rest, shape[axis])) {
    value = layer.reshape(value, {rows, rest});
    axis = 1;
  }
  if (layer.op() == "Softmax") {
    value = layer.add("Softmax", {value}, {{"axis", axis}});
  } else {
    const auto axes = layer.mark_axes({axis}, layer.dims(value).size());
    value = layer.add("Sub", {value, layer.reduce("ReduceMax", value, axes)});
    const ValueId sum = layer.reduce("ReduceSum", layer.add("Exp", {value}), axes);
    value = layer.add("Sub", {value, layer.add("Log", {sum})});
  }
  layer.set_output(layer.reshape(value, shape));
}

float take_epsilon(OnnxLayer& layer) {
  layer.take_any("stash_type");  // Statistics are never narrower than float32.
  return layer.take<float>("epsilon").value_or(1e-5F);
}

void set_statistics(OnnxLayer& layer, std::int64_t axis, float epsilon) {
  const ValueId x = layer.input(0);
  std::vector<bool> axes(layer.dims(x).size());
  std::fill(axes.begin() + axis, axes.end(), true);
  const ValueId mean = layer.reduce("ReduceMean", x, axes);
  if (layer.has_output(1)) layer.set_output(mean, 1, DataType::kFloat32);
  if (!layer.has_output(2)) return;
  const ValueId variance =
      layer.reduce("ReduceMean", squared(layer, layer.add("Sub", {x, mean})), axes);
  const ValueId deviation =
      layer.add("Sqrt", {layer.add("Add", {variance, layer.scalar(epsilon)})});
  layer.set_output(layer.add("Div", {layer.scalar(1), deviation}), 2, DataType::kFloat32);
}

void lower_layer_norm(OnnxLayer& layer) {
  const std::vector<ValueId> inputs = layer.inputs();
  const Dims shape = layer.dims(layer.input(0));
  const std::int64_t axis = layer.positive_axis(layer.take_int("axis", -1), std::ssize(shape));
  const float epsilon = take_epsilon(layer);
  // A scale or bias of another shape broadcasts, so it is applied afterwards.
  const auto other = std::find_if(inputs.begin() + 1, inputs.end(), [&](ValueId input) {
    return layer.dims(input) != Dims(shape.begin() + axis, shape.end());
  });
  ValueId y = layer.add("LayerNormalization", {inputs.begin(), other},
                        {{"axis", axis}, {"epsilon", epsilon}});
  for (auto input = other; input != inputs.end(); ++input)
    y = layer.add(input == inputs.begin() + 1 ? "Mul" : "Add", {y, *input});
  layer.set_output(y);
  if (layer.has_output(1) || layer.has_output(2)) set_statistics(layer, axis, epsilon);
}

/// Instance normalisation has a group for each channel.
void lower_group_norm(OnnxLayer& layer) {
  ValueId value = layer.input(0);
  const Dims shape = layer.dims(value);
  if (shape.size() < 2) layer.refuse("its input has no channel axis");
  const std::int64_t channels = shape[1].pin();
  const auto groups =
      layer.op() == "GroupNormalization" ? layer.require<std::int64_t>("num_groups") : channels;
  if (groups < 1 || channels % groups != 0)
    layer.refuse(fmt::format("{} channels do not make {} groups", channels, groups));
  if (groups != channels || shape.size() == 2) value = layer.reshape(value, {shape[0], groups, -1});
  value = layer.add("LayerNormalization", {value}, {{"axis", 2}, {"epsilon", take_epsilon(layer)}});
  value = layer.reshape(value, shape);

  Dims by_channel(shape.size() - 1, 1);
  by_channel[0] = channels;
  for (const std::size_t i : {1, 2}) {
    ValueId operand = layer.input(i);
    if (layer.opset() < 21 && groups != channels && layer.dims(operand) == Dims{groups})
      operand = layer.expand(layer.reshape(operand, {groups, 1}), {groups, channels / groups});
    value = layer.add(i == 1 ? "Mul" : "Add", {value, layer.reshape(operand, by_channel)});
  }
  layer.set_output(value);
}

}  // namespace

OperatorTable reducing_operators() {
  OperatorTable table{{"ArgMax", {lower_arg_extreme}},
                      {"ArgMin", {lower_arg_extreme}},
                      {"GroupNormalization", {lower_group_norm}},
                      {"InstanceNormalization", {lower_group_norm}},
                      {"LayerNormalization", {lower_layer_norm}},
                      {"LogSoftmax", {lower_softmax}},
                      {"Softmax", {lower_softmax}},
                      {"TopK", {lower_top_k, {1}}}};
  for (const char* op : {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
                         "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"})
    table[op] = {lower_reduction, {1}};
  return table;
}

}  // namespace tandem::onnx
