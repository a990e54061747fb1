// Lowers ONNX's operators for transformers.
#include "formats/onnx/attention.hpp"

#include <cmath>
#include <limits>

#include "base/fail.hpp"

namespace tandem::onnx {
namespace {

constexpr double kHiddenKey = -std::numeric_limits<double>::infinity();

/// The masks that the core operator's `is_causal` cannot say. `valid` is each sample's number of
/// keys, which the queries are the last of.
void mask_by_position(OnnxLayer& layer, Attention& attention, const std::optional<Term>& valid,
                      std::int64_t left, std::int64_t right) {
  const Term key = counting(layer, attention.total_length(), DataType::kInt32);
  const Dim queries = attention.queries.dim(2);
  const Term first = valid ? *valid - key.size(queries) : key.size(attention.past_length());
  if (valid) attention.add_bias(bias_unless(layer, less(key, *valid)));
  if (std::exchange(attention.is_causal, false)) right = 0;
  if (left < 0 && right < 0) return;
  const Term ahead = key - (counting(layer, queries, DataType::kInt32).unsqueeze(1) + first);
  if (right >= 0)
    attention.add_bias(bias_unless(layer, at_most(ahead, key.number(static_cast<double>(right)))));
  if (left >= 0)
    attention.add_bias(bias_unless(layer, at_most(key.number(-static_cast<double>(left)), ahead)));
}

/// Computed once more, apart from the core operator. The stages are the scaled product, its cap,
/// the mask and the softmax.
Term scores_at(OnnxLayer& layer, const Attention& attention, const Term& keys, std::int64_t stage) {
  if (stage < 0 || stage > 3) layer.refuse(fmt::format("its qk_matmul_output_mode is {}", stage));
  const Dims shape = keys.dims();
  const Dim heads = attention.queries.dim(1);
  const Term repeated = keys.unsqueeze(2)
                            .expand({shape[0], shape[1], heads / shape[1], shape[2], shape[3]})
                            .reshape({shape[0], heads, shape[2], shape[3]});
  Term scores = (attention.queries * attention.factor())
                    .combine("MatMul", {repeated.transpose({0, 1, 3, 2})});
  if (stage >= 1 && attention.softcap != 0)
    scores = (scores / scores.number(attention.softcap)).apply("Tanh") * attention.softcap;
  if (stage >= 2 && attention.mask) scores = scores + *attention.mask;
  if (stage < 3) return scores;
  const Term weights = scores.apply("Softmax");
  if (!attention.mask) return weights;
  const Term is_blind = equal(attention.mask->reduce("ReduceMax", -1), scores.number(kHiddenKey));
  return where(is_blind, scores.number(0), weights);
}

void lower_attention(OnnxLayer& layer) {
  const bool has_merged_heads = operand(layer, 0).rank() == 3;
  const std::int64_t query_heads = layer.take_int("q_num_heads", 0);
  const std::int64_t key_heads = layer.take_int("kv_num_heads", 0);
  const auto by_head = [&](std::size_t index, std::int64_t heads) {
    return has_merged_heads ? split_heads(layer, operand(layer, index, 3), heads)
                            : operand(layer, index, 4);
  };
  Attention attention{by_head(0, query_heads), by_head(1, key_heads), by_head(2, key_heads),
                      optional_operand(layer, 4), optional_operand(layer, 5)};
  attention.scale = layer.take<float>("scale");
  attention.softcap = std::max(layer.take<float>("softcap").value_or(0), 0.F);
  attention.is_causal = layer.take_int("is_causal", 0) != 0;
  layer.take_any("softmax_precision");  // It is never narrower than float32.

  if (layer.has_input(3)) {
    Term mask = operand(layer, 3);
    mask =
        mask.type() == DataType::kBool ? bias_unless(layer, mask) : mask.cast(DataType::kFloat32);
    // A mask that is too short hides the remaining keys.
    const Dim missing = attention.total_length() - mask.dim(-1);
    attention.mask = missing > 0 ? mask.pad(-1, 0, missing, kHiddenKey) : mask;
  }
  std::optional<Term> valid;
  if (layer.has_input(6)) {
    if (attention.past_keys) layer.refuse("it has both past keys and nonpad_kv_seqlen");
    valid = operand(layer, 6, 1).cast(DataType::kInt32).reshape({attention.keys.dim(0), 1, 1, 1});
  }
  const std::int64_t left = layer.take_int("left_window_size", -1);
  const std::int64_t right = layer.take_int("right_window_size", -1);
  if (std::min(left, right) < -1) layer.refuse("the size of a window is below -1");
  if (valid || left >= 0 || right >= 0 || layer.has_output(3))
    mask_by_position(layer, attention, valid, left, right);

  const auto [output, keys, values] = attention.lower(layer);
  const std::int64_t stage = layer.take_int("qk_matmul_output_mode", 0);
  if (layer.has_output(3)) scores_at(layer, attention, keys, stage).set_as_output(3);
  if (layer.has_output(1)) keys.set_as_output(1);
  if (layer.has_output(2)) values.set_as_output(2);
  (has_merged_heads ? merge_heads(output) : output).set_as_output();
}

void lower_rms_normalisation(OnnxLayer& layer) {
  layer.take_any("stash_type");  // Statistics are never narrower than float32.
  const float epsilon = layer.take<float>("epsilon").value_or(1e-5F);
  const Term y = normalised("RMSNormalization", operand(layer, 0), layer.take_int("axis", -1),
                            epsilon, operand(layer, 1));
  layer.set_output(y.id(), 0, layer.declared_input_type(1));
}

void lower_rotary_embedding(OnnxLayer& layer) {
  const Term input = operand(layer, 0);
  const std::int64_t heads = layer.take_int("num_heads", 0);
  const bool has_merged_heads = input.rank() == 3;
  if (has_merged_heads && (heads < 1 || input.dim(2) % heads != 0))
    layer.refuse(fmt::format("{} does not have {} heads", to_string(input.dims()), heads));
  const Term x = has_merged_heads
                     ? input.reshape({input.dim(0), input.dim(1), heads, input.dim(2) / heads})
                     : operand(layer, 0, 4);
  const std::int64_t asked = layer.take_int("rotary_embedding_dim", 0);
  const Dim width = asked == 0 ? x.dim(3) : asked;
  const Dim half = width / 2;

  const auto table = [&](std::size_t index) {
    const Term rows = layer.has_input(3) ? operand(layer, index, 2).gather(0, operand(layer, 3, 2))
                                         : operand(layer, index, 3);
    if (width % 2 != 0 || rows.dim(2) != half)
      layer.refuse(fmt::format("its table {} does not rotate {} numbers", to_string(rows.dims()),
                               width.sample()));
    return rows.unsqueeze(has_merged_heads ? 2 : 1);
  };
  const Term cosine = table(1);
  const Term sine = table(2);
  rotated(layer, x, cosine, sine, layer.take_int("interleaved", 0) != 0)
      .reshape(input.dims())
      .set_as_output();
}

void lower_causal_convolution(OnnxLayer& layer) {
  const Term x = operand(layer, 0, 3);
  const Term weights = operand(layer, 1, 3);
  const std::int64_t dilation = layer.take_int("dilation", 1);
  if (dilation < 1) layer.refuse(fmt::format("its dilation is {}", dilation));
  const Dim history = (weights.dim(2) - 1) * dilation;
  const std::optional<Term> past = optional_operand(layer, 3);
  if (past && past->dim(2) != history)
    layer.refuse(
        fmt::format("its state {} is not {} long", to_string(past->dims()), history.sample()));
  const Term padded = past ? past->concat(2, x) : x.pad(2, history, 0);
  std::vector<Term> parameters{weights.unsqueeze(2)};
  if (layer.has_input(2)) parameters.push_back(operand(layer, 2));
  Term y = padded.unsqueeze(2).combine(
      "Conv", parameters, {{"group", x.dim(1).pin()}, {"dilations", graph::Ints{1, dilation}}});
  if (layer.take_choice("activation", {"none", "silu", "swish"}) != "none")
    y = y * y.apply("Sigmoid");
  if (layer.has_output(1)) padded.slice(2, x.dim(2), history).set_as_output(1);
  y.squeeze(2).set_as_output();
}

void lower_gated_unit(OnnxLayer& layer) {
  const Term gate = operand(layer, 0);
  const Term linear = operand(layer, 1);
  if (gate.dims() != linear.dims()) layer.refuse("its two inputs differ in shape");
  const Term activated(layer,
                       layer.lower_as(layer.op() == "GeGLU" ? "Gelu" : "Swish", {gate.id()}));
  (activated * linear).set_as_output();
}

}  // namespace

float Attention::factor() const {
  return scale ? *scale : 1 / std::sqrt(static_cast<float>(queries.dim(3).pin()));
}

Attention::Results Attention::lower(OnnxLayer& layer) const {
  if (past_keys.has_value() != past_values.has_value())
    layer.refuse("it needs both past keys and past values, or neither");
  std::vector<Term> others{keys, values};
  if (mask || past_keys) others.push_back(mask ? *mask : queries.number(0));
  if (past_keys) others.insert(others.end(), {*past_keys, *past_values});
  const Term output = queries.combine(
      "Attention", others,
      {{"scale", factor()}, {"softcap", softcap}, {"is_causal", std::int64_t{is_causal}}});
  if (!past_keys) return {output, keys, values};
  return {output, {layer, layer.further_output(1)}, {layer, layer.further_output(2)}};
}

Term bias_unless(OnnxLayer& layer, const Term& is_visible) {
  const Term zero(layer, layer.scalar(0));
  return where(is_visible, zero, zero.number(kHiddenKey));
}

Term rotated(OnnxLayer& layer, const Term& x, const Term& cosine, const Term& sine,
             bool alternates) {
  const Dim half = cosine.dim(-1);
  const Dim width = half * 2;
  if (width > x.dim(3) || sine.dim(-1) != half)
    layer.refuse(fmt::format("its tables {} and {} do not fit heads of {} numbers",
                             to_string(cosine.dims()), to_string(sine.dims()), x.dim(3).sample()));
  const Term a = x.slice(3, 0, half, alternates ? 2 : 1);
  const Term b = alternates ? x.slice(3, 1, half, 2) : x.slice(3, half, half);
  const Term real = a * cosine - b * sine;
  const Term imaginary = a * sine + b * cosine;
  const Term y = alternates ? real.unsqueeze(4)
                                  .concat(4, imaginary.unsqueeze(4))
                                  .reshape(joined(axes_of(x.dims(), 0, 3), {width}))
                            : real.concat(3, imaginary);
  return width == x.dim(3) ? y : y.concat(3, x.slice(3, width, x.dim(3) - width));
}

Term split_heads(OnnxLayer& layer, const Term& tokens, std::int64_t heads) {
  if (heads < 1 || tokens.rank() != 3 || tokens.dim(2) % heads != 0)
    layer.refuse(fmt::format("{} does not have {} heads", to_string(tokens.dims()), heads));
  return tokens.reshape({tokens.dim(0), tokens.dim(1), heads, tokens.dim(2) / heads})
      .transpose({0, 2, 1, 3});
}

Term merge_heads(const Term& heads) {
  const Dims shape = heads.dims();
  return heads.transpose({0, 2, 1, 3}).reshape({shape[0], shape[2], shape[1] * shape[3]});
}

Term normalised(const std::string& op, const Term& x, std::int64_t axis, float epsilon,
                const std::optional<Term>& scale, const std::optional<Term>& bias) {
  // A scale or bias of another shape broadcasts, so it is applied afterwards.
  const auto fits = [&](const std::optional<Term>& parameter) {
    return parameter && surely_equal(parameter->dims(), axes_of(x.dims(), x.positive(axis)));
  };
  std::vector<Term> inner;
  if (fits(scale)) inner.push_back(*scale);
  if (fits(scale) && fits(bias) && op == "LayerNormalization") inner.push_back(*bias);
  Term y = x.combine(op, inner, {{"axis", axis}, {"epsilon", epsilon}});
  if (scale && inner.empty()) y = y * *scale;
  return bias && inner.size() < 2 ? y + *bias : y;
}

OperatorTable transformer_operators() {
  return {{"Attention", {lower_attention}},
          {"CausalConvWithState", {lower_causal_convolution}},
          {"GeGLU", {lower_gated_unit}},
          {"RMSNormalization", {lower_rms_normalisation}},
          {"RotaryEmbedding", {lower_rotary_embedding}},
          // ONNX Runtime's tools write this one into ONNX's own domain.
          {"SimplifiedLayerNormalization", {lower_rms_normalisation}},
          {"SwiGLU", {lower_gated_unit}}};
}

}  // namespace tandem::onnx
