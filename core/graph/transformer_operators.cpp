#include "graph/transformer_operators.hpp"

#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.hpp"
#include "graph/decomposition.hpp"

namespace tandem::graph {
namespace {

std::vector<ValueId> decompose_rms_normalisation(Decomposer& parts, const Node& node) {
  const Dims shape = parts.dims(node.inputs[0]);
  const auto axis = node.get<std::int64_t>("axis");
  Dims rows(shape.begin(), shape.begin() + axis);
  rows.push_back(Dims(shape.begin() + axis, shape.end()).count());
  const ValueId x = parts.reshape(node.inputs[0], rows);
  const ValueId mean_square = parts.add("ReduceMean", {parts.add("Mul", {x, x})}, {{"axis", axis}});
  const ValueId epsilon = parts.scalar(node.get<float>("epsilon"));
  const ValueId root = parts.add("Sqrt", {parts.add("Add", {mean_square, epsilon})});
  const ValueId y = parts.reshape(parts.add("Div", {x, root}), shape);
  return {node.inputs.size() == 1 ? y : parts.add("Mul", {y, node.inputs[1]})};
}

// ---- Dynamic quantisation ----

DataType dynamically_quantised(const Node& node, const rules::Operands& inputs) {
  rules::floats(node, inputs);
  return DataType::kUint8;
}

std::vector<Value> scale_and_zero_point(const Node& /*node*/, const rules::Operands& /*inputs*/) {
  return {{{}, DataType::kFloat32}, {{}, DataType::kUint8}};
}

std::vector<ValueId> decompose_dynamic_quantisation(Decomposer& parts, const Node& node) {
  const ValueId x = node.inputs[0];
  const ValueId flat = parts.reshape(x, {parts.dims(x).count()});
  const auto extreme = [&](const char* op, const char* bound) {
    const ValueId found = parts.add(op, {flat}, {{"axis", std::int64_t{0}}});
    return parts.add("Clip", {parts.reshape(found, {})}, {{bound, 0.F}});
  };
  const ValueId least = extreme("ReduceMin", "max");
  const ValueId range = parts.add("Sub", {extreme("ReduceMax", "min"), least});
  const ValueId step = parts.add("Div", {range, parts.scalar(255)});
  const ValueId one_if_zero = parts.add("Sub", {parts.scalar(1), parts.add("Sign", {step})});
  const ValueId scale = parts.add("Add", {step, one_if_zero});
  const auto steps = [&](ValueId real) {
    return parts.add("Round", {parts.add("Div", {real, scale})});
  };
  const auto to_bytes = [&](ValueId whole) {
    return parts.add("Cast", {whole}, {{"to", static_cast<std::int64_t>(DataType::kUint8)}});
  };
  const ValueId zero = parts.add("Clip", {steps(parts.add("Neg", {least}))}, {{"max", 255.F}});
  const ValueId zero_point = to_bytes(zero);
  return {to_bytes(parts.add("Add", {steps(x), zero})), scale, zero_point};
}

// ---- Attention ----

enum AttentionInput : std::size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue };
enum AttentionAxis : std::size_t { kBatch, kHeads, kSequence, kHeadSize };

bool has_past(const Node& node) { return node.inputs.size() > kPastValue; }

Dims attention_shape(Node& node, const rules::InputDims& inputs) {
  if (inputs.size() == kPastKey + 1) fail("it has past keys but no past values");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].size() == 4 || (i == kMask && inputs[i].size() < 4)) continue;
    fail("input {} must have 4 dimensions, but is {}", i, to_string(inputs[i]));
  }
  const Dims& query = inputs[kQuery];
  const Dims& key = inputs[kKey];
  const Dims& value = inputs[kValue];
  if (key[kBatch] != query[kBatch] || key[kHeadSize] != query[kHeadSize] ||
      query[kHeads] % key[kHeads] != 0) {
    fail("the keys {} do not fit the queries {}", to_string(key), to_string(query));
  }
  if (value != Dims{key[kBatch], key[kHeads], key[kSequence], value[kHeadSize]})
    fail("the values {} do not fit the keys {}", to_string(value), to_string(key));

  const Dim past = has_past(node) ? inputs[kPastKey][kSequence] : 0;
  for (std::size_t i = kPastKey; i < inputs.size(); ++i) {
    const Dims& present = i == kPastKey ? key : value;
    if (inputs[i] == Dims{key[kBatch], key[kHeads], past, present[kHeadSize]}) continue;
    fail("the past {} does not fit the present {}", to_string(inputs[i]), to_string(present));
  }
  const Dims scores{query[kBatch], query[kHeads], query[kSequence], past + key[kSequence]};
  for (std::size_t back = 1; inputs.size() > kMask && back <= inputs[kMask].size(); ++back) {
    const Dim& extent = inputs[kMask][inputs[kMask].size() - back];
    if (surely_equal(extent, 1) || extent == scores[scores.size() - back] || extent == 1) continue;
    if (back == scores.size() && scores[kBatch] % extent == 0) continue;
    fail("the mask {} does not broadcast to {}", to_string(inputs[kMask]), to_string(scores));
  }

  for (const char* name : {"is_causal", "nan_guard"}) {
    const auto flag = node.get<std::int64_t>(name);
    if (flag != 0 && flag != 1) fail("'{}' is {}, but must be 0 or 1", name, flag);
  }
  if (const float cap = node.get<float>("softcap"); !std::isfinite(cap) || cap < 0)
    fail("'softcap' is {}, but must be finite and not negative", cap);
  if (!std::isfinite(node.get<float>("scale"))) fail("'scale' is {}", node.get<float>("scale"));
  return {query[kBatch], query[kHeads], query[kSequence], value[kHeadSize]};
}

std::vector<Value> present_keys_and_values(const Node& node, const rules::Operands& inputs) {
  std::vector<Value> outputs(has_past(node) ? 2 : 0);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Dims shape = inputs[kKey + i]->dims();
    shape[kSequence] += inputs[kPastKey + i]->dims()[kSequence];
    outputs[i].set_dims(shape);
  }
  return outputs;
}

double attention_work(const Node& node, const rules::Shapes& inputs) {
  constexpr double kSoftmaxWork = 4;
  const auto keys = static_cast<double>(inputs[kKey][kSequence] +
                                        (has_past(node) ? inputs[kPastKey][kSequence] : 0));
  const auto key_size = static_cast<double>(inputs[kKey][kHeadSize]);
  const auto value_size = static_cast<double>(inputs[kValue][kHeadSize]);
  return keys * (2 * key_size + kSoftmaxWork + 2 * value_size) / value_size;
}

/// Zero where query i may see key j, which is for j <= i + past, and else minus infinity. Equal
/// rows are read back one element shorter than they are, which shifts each by one more than the
/// row above. That takes no tensor of positions, whose content would depend on the sizes.
ValueId causal_mask(Decomposer& parts, const Dim& queries, const Dim& keys, const Dim& past) {
  const ValueId hidden =
      parts.add("Expand", {parts.scalar(-std::numeric_limits<float>::infinity())},
                {{"shape", Dims{queries, keys}}});
  const ValueId rows = parts.add("Pad", {hidden}, {{"pads", Dims{0, past + 1, 0, queries}}});
  const Dim shorter = past + keys + queries;
  const ValueId flat = parts.add("Slice", {parts.reshape(rows, {queries * (shorter + 1)})},
                                 {{"starts", Ints{0}}, {"shape", Dims{queries * shorter}}});
  return parts.add("Slice", {parts.reshape(flat, {queries, shorter})},
                   {{"starts", Ints{0, 0}}, {"shape", Dims{queries, keys}}});
}

/// 1 for each row of the mask that hides all keys, and else 0. It uses no comparison, since fewer
/// devices have those.
ValueId find_blind_rows(Decomposer& parts, ValueId mask) {
  if (!parts.dims(mask).empty()) mask = parts.add("ReduceMax", {mask}, {{"axis", -1}});
  const ValueId below_all_finite =
      parts.add("Sub", {parts.scalar(std::numeric_limits<float>::lowest()), mask});
  return parts.add("Clip", {below_all_finite}, {{"min", 0.F}, {"max", 1.F}});
}

/// A mask whose first axis is a part of the batch, repeated to fill it.
ValueId repeated_mask(Decomposer& parts, ValueId mask, const Dim& batch) {
  Dims shape = parts.dims(mask);
  if (shape.size() < 4 || surely_equal(shape[0], 1) || shape[0] == batch || shape[0] == 1)
    return mask;
  Dims copies = shape;
  copies.insert(copies.begin(), batch / shape[0]);
  shape[0] = batch;
  return parts.reshape(parts.add("Expand", {mask}, {{"shape", copies}}), shape);
}

/// Multiplies each head of `x` by its group's matrix. Stacking the heads of a group spares a copy
/// of that matrix for each.
ValueId grouped_product(Decomposer& parts, ValueId x, ValueId matrices) {
  const Dims shape = parts.dims(x);
  const Dims by = parts.dims(matrices);
  if (surely_equal(shape[kHeads], by[kHeads])) return parts.add("MatMul", {x, matrices});
  const Dim rows = shape[kHeads] / by[kHeads] * shape[kSequence];
  const ValueId stacked = parts.reshape(x, {shape[kBatch], by[kHeads], rows, shape.back()});
  return parts.reshape(parts.add("MatMul", {stacked, matrices}),
                       {shape[kBatch], shape[kHeads], shape[kSequence], by.back()});
}

std::vector<ValueId> decompose_attention(Decomposer& parts, const Node& node) {
  const std::vector<ValueId>& inputs = node.inputs;
  const auto present = [&](std::size_t past, std::size_t added) {
    if (!has_past(node)) return inputs[added];
    return parts.add("Concat", {inputs[past], inputs[added]}, {{"axis", std::int64_t{kSequence}}});
  };
  const ValueId keys = present(kPastKey, kKey);
  const ValueId values = present(kPastValue, kValue);

  // The queries take the factor, since they are smaller than the scores.
  const float cap = node.get<float>("softcap");
  const float factor = node.get<float>("scale") / (cap == 0 ? 1 : cap);
  const ValueId queries =
      factor == 1 ? inputs[kQuery] : parts.add("Mul", {inputs[kQuery], parts.scalar(factor)});
  ValueId scores =
      grouped_product(parts, queries, parts.add("Transpose", {keys}, {{"perm", Ints{0, 1, 3, 2}}}));
  if (cap != 0) scores = parts.add("Mul", {parts.add("Tanh", {scores}), parts.scalar(cap)});

  std::optional<ValueId> mask;
  if (node.get<std::int64_t>("is_causal") != 0) {
    const Dim past = has_past(node) ? parts.dims(inputs[kPastKey])[kSequence] : 0;
    mask = causal_mask(parts, parts.dims(queries)[kSequence], parts.dims(keys)[kSequence], past);
  }
  std::optional<ValueId> is_blind;
  if (inputs.size() > kMask && !parts.is_zero(inputs[kMask])) {
    const ValueId given = repeated_mask(parts, inputs[kMask], parts.dims(queries)[kBatch]);
    mask = mask ? parts.add("Add", {given, *mask}) : given;
    if (node.get<std::int64_t>("nan_guard") != 0) {
      is_blind = find_blind_rows(parts, *mask);
      // A blind row's mask becomes 0, which keeps NaN out of its softmax. The others stay as they
      // are.
      mask = parts.add("Max", {*mask, parts.add("Log", {*is_blind})});
    }
  }
  if (mask) scores = parts.add("Add", {scores, *mask});

  ValueId y = grouped_product(parts, parts.add("Softmax", {scores}), values);
  if (is_blind) y = parts.add("Mul", {y, parts.add("Sub", {parts.scalar(1), *is_blind})});
  return has_past(node) ? std::vector{y, keys, values} : std::vector{y};
}

}  // namespace

Operator describe_attention() {
  return {.least_inputs = kValue + 1,
          .most_inputs = kPastValue + 1,
          .defaults = {{"is_causal", std::int64_t{0}},
                       {"softcap", 0.F},
                       {"nan_guard", std::int64_t{1}}},
          .required_attribute = "scale",
          .shape = attention_shape,
          .further_outputs = present_keys_and_values,
          .work = attention_work,
          .traits = Trait::kAveragesErrors,
          .decomposition = decompose_attention,
          .onnx_opset = 23};
}

Operator describe_dynamic_quantisation() {
  return {.type = dynamically_quantised,
          .further_outputs = scale_and_zero_point,
          .work = fixed_work<4>,
          .decomposition = decompose_dynamic_quantisation};
}

Operator describe_rms_normalisation() {
  return {.most_inputs = 2,
          .defaults = {{"axis", std::int64_t{-1}}, {"epsilon", 1e-5F}},
          .shape = rules::layer_norm,
          .work = fixed_work<4>,
          .traits = Trait::kModestRange | Trait::kAveragesErrors,
          .decomposition = decompose_rms_normalisation,
          .onnx_opset = 23};
}

}  // namespace tandem::graph
