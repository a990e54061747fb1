// Lowers ONNX's rarer activations, norms and losses to the formulas that define them.
#include <limits>

#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

/// For an operator whose result jumps, so that it must see 16-bit floats exactly.
Term exact_operand(OnnxLayer& layer) {
  return {layer, layer.rounded(layer.input(0), layer.declared_input_type(0))};
}

void lower_celu(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const float alpha = layer.take<float>("alpha").value_or(1);
  if (!(alpha > 0)) layer.refuse(fmt::format("its alpha is {}, but must be positive", alpha));
  ((x * (1.0 / alpha)).apply("Elu") * alpha).set_as_output();
}

void lower_thresholded_relu(OnnxLayer& layer) {
  const Term x = exact_operand(layer);
  const Term threshold = x.number(layer.take<float>("alpha").value_or(1));
  where(less(threshold, x), x, x.number(0)).set_as_output();
}

void lower_shrink(OnnxLayer& layer) {
  const Term x(layer, layer.as_float(exact_operand(layer).id()));
  const float bias = layer.take<float>("bias").value_or(0);
  const float limit = layer.take<float>("lambd").value_or(0.5F);
  const Term above = where(less(x.number(limit), x), x - bias, x.number(0));
  where(less(x, x.number(-limit)), x + bias, above).cast(layer.input_type(0)).set_as_output();
}

void lower_is_infinite(OnnxLayer& layer) {
  const Term x = exact_operand(layer);
  const Term infinity = x.number(std::numeric_limits<double>::infinity());
  const bool positive = layer.take_int("detect_positive", 1) != 0;
  const bool negative = layer.take_int("detect_negative", 1) != 0;
  if (!positive && !negative) return less(infinity, x).set_as_output();
  equal(negative ? x.apply(positive ? "Abs" : "Neg") : x, infinity).set_as_output();
}

void lower_hardmax(OnnxLayer& layer) {
  const Term input = exact_operand(layer);
  const bool spans_later_axes = layer.opset() < 13;
  const std::int64_t axis = input.positive(layer.take_int("axis", spans_later_axes ? 1 : -1));
  const Dims shape = input.dims();
  const Term x =
      spans_later_axes
          ? input.reshape(joined(axes_of(shape, 0, axis), {axes_of(shape, axis).count()}))
          : input;
  Dims along(x.rank() - axis, 1);
  along[0] = x.dim(axis);
  const Term best = x.apply("TopK", {{"axis", axis}, {"k", std::int64_t{1}}});
  equal(best, counting(layer, along[0], DataType::kInt64).reshape(along))
      .cast(x.type())
      .reshape(shape)
      .set_as_output();
}

void lower_eye(OnnxLayer& layer) {
  const Dims shape = operand(layer, 0, 2).dims();
  const auto number = layer.take<std::int64_t>("dtype");
  const auto type = number ? data_type(*number) : layer.declared_input_type(0);
  if (!type) layer.refuse(fmt::format("ONNX's element type {} is not supported", *number));
  const Term rows = counting(layer, shape[0], DataType::kInt64).unsqueeze(1);
  const Term ahead = counting(layer, shape[1], DataType::kInt64) - rows;
  const Term ones = equal(ahead, rows.size(layer.take_int("k", 0)));
  layer.set_output(ones.cast(computed_type(*type)).id(), 0, type);
}

// ---- Norms ----

std::int64_t take_norm_order(OnnxLayer& layer) {
  const std::int64_t order = layer.take_int("p", 2);
  if (order < 1) layer.refuse(fmt::format("its p is {}, but must be positive", order));
  return order;
}

Term magnitude_to_the(const Term& x, std::int64_t order) {
  if (order == 2) return x * x;
  return order == 1 ? x.apply("Abs") : x.apply("Abs").combine("Pow", {x.size(order)});
}

Term root_of(const Term& x, std::int64_t order) {
  if (order == 2) return x.apply("Sqrt");
  return order == 1 ? x : x.combine("Pow", {x.number(1 / static_cast<double>(order))});
}

void lower_lp_normalisation(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t order = take_norm_order(layer);
  const Term norm =
      root_of(magnitude_to_the(x, order).reduce("ReduceSum", layer.take_int("axis", -1)), order);
  // A vector of zeros is divided by 1.
  (x / (norm + (1 - norm.apply("Sign")))).set_as_output();
}

void lower_global_lp_pool(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t order = take_norm_order(layer);
  if (x.rank() < 3) layer.refuse("its input has no spatial axis");
  std::vector<bool> space(x.rank(), true);
  space[0] = space[1] = false;
  root_of(magnitude_to_the(x, order).reduce_marked("ReduceSum", space), order).set_as_output();
}

void lower_lp_pool(OnnxLayer& layer) {
  const std::int64_t order = take_norm_order(layer);
  if (layer.take_int("ceil_mode", 0) != 0) layer.refuse("ceil_mode is not supported");
  const auto kernel = layer.require<Ints>("kernel_shape");
  const Term means(
      layer, layer.lower_as("AveragePool", {magnitude_to_the(operand(layer, 0), order).id()},
                            {{"kernel_shape", kernel}, {"count_include_pad", std::int64_t{1}}}));
  root_of(means * means.size(Dims(kernel).count()), order).set_as_output();
}

void lower_mean_variance_normalisation(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const Ints named = layer.take<Ints>("axes").value_or(Ints{0, 2, 3});
  std::vector<bool> axes = layer.mark_axes(named, x.rank());
  if (named.empty()) axes.flip();
  const Term centred = x - x.reduce_marked("ReduceMean", axes);
  const Term deviation = (centred * centred).reduce_marked("ReduceMean", axes).apply("Sqrt");
  (centred / (deviation + layer.take<float>("epsilon").value_or(1e-9F))).set_as_output();
}

// ---- Losses ----

/// Input 1 has the classes, and the optional input 2 their weights.
void set_likelihood_loss(OnnxLayer& layer, const Term& log_probabilities) {
  Term classes = operand(layer, 1, log_probabilities.rank() - 1).cast(DataType::kInt64);
  const Term zero = log_probabilities.number(0);
  std::optional<Term> is_ignored;
  if (const auto ignored = layer.take<std::int64_t>("ignore_index")) {
    is_ignored = equal(classes, classes.size(*ignored));
    classes = where(*is_ignored, classes.number(0), classes);
  }
  const auto counted = [&](const Term& x) { return is_ignored ? where(*is_ignored, zero, x) : x; };
  const Term weights = layer.has_input(2) ? operand(layer, 2, 1).gather(0, classes)
                                          : zero.number(1).expand(classes.dims());
  const Term chosen = log_probabilities.combine("GatherElements", {classes.unsqueeze(1)},
                                                {{"axis", std::int64_t{1}}});
  const Term losses = counted(chosen.squeeze(1).apply("Neg") * weights);
  const auto total = [](const Term& x) {
    return x.reshape({x.dims().count()}).reduce("ReduceSum", 0).reshape({});
  };
  const std::string reduction = layer.take_choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses.set_as_output();
  const Term sum = total(losses);
  (reduction == "sum" ? sum : sum / total(counted(weights))).set_as_output();
}

void lower_likelihood_loss(OnnxLayer& layer) { set_likelihood_loss(layer, operand(layer, 0)); }

void lower_cross_entropy_loss(OnnxLayer& layer) {
  const Term scores = operand(layer, 0);
  const Term shifted = scores - scores.reduce("ReduceMax", 1);
  const Term logarithms = shifted - shifted.apply("Exp").reduce("ReduceSum", 1).apply("Log");
  if (layer.has_output(1)) logarithms.set_as_output(1);
  set_likelihood_loss(layer, logarithms);
}

}  // namespace

OperatorTable formula_operators() {
  return {{"Celu", {lower_celu}},
          {"Einsum", {lower_einsum}},
          {"EyeLike", {lower_eye}},
          {"GlobalLpPool", {lower_global_lp_pool}},
          {"Hardmax", {lower_hardmax}},
          {"IsInf", {lower_is_infinite}},
          {"LpNormalization", {lower_lp_normalisation}},
          {"LpPool", {lower_lp_pool}},
          {"MeanVarianceNormalization", {lower_mean_variance_normalisation}},
          {"NegativeLogLikelihoodLoss", {lower_likelihood_loss}},
          {"Shrink", {lower_shrink}},
          {"SoftmaxCrossEntropyLoss", {lower_cross_entropy_loss}},
          {"ThresholdedRelu", {lower_thresholded_relu}}};
}

}  // namespace tandem::onnx
