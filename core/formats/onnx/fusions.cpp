// Lowers the fused operators that ONNX Runtime's optimisers write into the domain com.microsoft.
#include <numeric>

#include "base/fail.hpp"
#include "formats/onnx/attention.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

Term plus_optional(OnnxLayer& layer, const Term& x, std::size_t index) {
  return layer.has_input(index) ? x + operand(layer, index) : x;
}

void lower_biased_gelu(OnnxLayer& layer) {
  const std::string form = layer.op() == "FastGelu" ? "tanh" : "none";
  plus_optional(layer, operand(layer, 0), 1).apply("Gelu", {{"approximate", form}}).set_as_output();
}

void lower_quick_gelu(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  (x * (x * layer.take<float>("alpha").value_or(1.702F)).apply("Sigmoid")).set_as_output();
}

// ---- Normalisations ----

float take_fused_epsilon(OnnxLayer& layer) { return layer.take<float>("epsilon").value_or(1e-12F); }

void lower_skip_normalisation(OnnxLayer& layer) {
  const bool centres = layer.op() == "SkipLayerNormalization";
  // The bias comes first, so that the product before it can take it.
  const Term sum = plus_optional(layer, operand(layer, 0), centres ? 4 : 3) + operand(layer, 1);
  const Term y = normalised(centres ? "LayerNormalization" : "RMSNormalization", sum, -1,
                            take_fused_epsilon(layer), operand(layer, 2),
                            centres ? optional_operand(layer, 3) : std::nullopt);
  if (layer.has_output(3)) sum.set_as_output(3);
  y.set_as_output();
}

void lower_embedding_normalisation(OnnxLayer& layer) {
  const Term tokens = operand(layer, 0, 2);
  const Term positions = operand(layer, 3, 2);
  Term sum = operand(layer, 2, 2).gather(0, tokens);
  sum = sum + (layer.has_input(8) ? positions.gather(0, operand(layer, 8, 2))
                                  : positions.slice(0, 0, tokens.dim(1)));
  if (layer.has_input(1)) sum = sum + operand(layer, 4, 2).gather(0, operand(layer, 1, 2));
  layer.take_any("mask_index_type");  // It says only whether the second output is wanted.
  const Term y = normalised("LayerNormalization", sum, -1, take_fused_epsilon(layer),
                            operand(layer, 5), operand(layer, 6));
  if (layer.has_output(2)) sum.set_as_output(2);
  if (layer.has_output(1)) {
    const Term lengths =
        layer.has_input(7)
            ? operand(layer, 7, 2).cast(DataType::kFloat32).reduce("ReduceSum", 1).squeeze(1)
            : sum.number(0).expand({tokens.dim(0)});
    lengths.cast(DataType::kInt32).set_as_output(1);
  }
  y.set_as_output();
}

// ---- Products ----

void lower_fused_matmul(OnnxLayer& layer) {
  const auto arranged = [&](std::size_t index, const char* matrix_flag, const char* batch_flag) {
    const Term x = operand(layer, index);
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    if (layer.take_int(batch_flag, 0) != 0) {
      if (x.rank() < 3) layer.refuse(fmt::format("'{}' needs 3 dimensions or more", batch_flag));
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    }
    if (layer.take_int(matrix_flag, 0) != 0 && x.rank() >= 2)
      std::swap(order[order.size() - 2], order.back());
    return x.transpose(order).id();
  };
  const float alpha = layer.take<float>("alpha").value_or(1);
  const std::vector inputs{arranged(0, "transA", "transBatchA"),
                           arranged(1, "transB", "transBatchB")};
  (Term(layer, layer.lower_as("MatMul", inputs)) * alpha).set_as_output();
}

/// The core operator `op`, with the attributes that these numbers stand for.
Term activated(OnnxLayer& layer, const Term& x, const std::string& op,
               const std::vector<float>& numbers) {
  static const std::map<std::string_view, std::vector<std::string>> kParameters{
      {"Clip", {"min", "max"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"HardSwish", {}},
      {"LeakyRelu", {"alpha"}},
      {"Relu", {}},
      {"Sigmoid", {}},
      {"Softplus", {}},
      {"Tanh", {}}};
  if (op.empty()) return x;
  const auto names = kParameters.find(op);
  if (names == kParameters.end() || names->second.size() != numbers.size())
    layer.refuse(
        fmt::format("its activation {} with {} parameter(s) is not supported", op, numbers.size()));
  graph::Attributes attributes;
  for (std::size_t i = 0; i < numbers.size(); ++i) attributes[names->second[i]] = numbers[i];
  return x.apply(op, attributes);
}

void lower_fused_conv(OnnxLayer& layer) {
  const std::string op = layer.take<std::string>("activation").value_or("");
  const auto numbers = layer.take<std::vector<float>>("activation_params");
  std::vector inputs{layer.input(0), layer.input(1)};
  if (layer.has_input(2)) inputs.push_back(layer.input(2));
  const Term sum = plus_optional(layer, {layer, layer.lower_as("Conv", inputs)}, 3);
  activated(layer, sum, op, numbers.value_or(std::vector<float>())).set_as_output();
}

void lower_fused_gemm(OnnxLayer& layer) {
  const std::string op = layer.take<std::string>("activation").value_or("");
  std::vector<float> numbers;
  for (const char* name : {"activation_alpha", "activation_beta"})
    if (const auto number = layer.take<float>(name)) numbers.push_back(*number);
  activated(layer, {layer, layer.lower_as("Gemm", layer.inputs())}, op, numbers).set_as_output();
}

/// `bytes` is input 0, quantised. The weights' scale and zero point are at the given inputs, and
/// the bias follows that zero point.
void set_scaled_sums(OnnxLayer& layer, const Term& bytes, const Term& scale, const Term& zero,
                     std::size_t weight_scale, std::size_t weight_zero) {
  std::vector inputs{bytes.id(), layer.input(1), zero.id()};
  if (layer.has_input(weight_zero)) inputs.push_back(layer.input(weight_zero));
  const Term sums(layer, layer.lower_as("MatMulInteger", inputs));
  const Term y = sums.cast(DataType::kFloat32) * (scale * operand(layer, weight_scale));
  plus_optional(layer, y, weight_zero + 1).set_as_output();
}

void lower_dynamic_matmul(OnnxLayer& layer) {
  const auto [bytes, scale, zero] = quantise_dynamically(layer, layer.input(0));
  set_scaled_sums(layer, {layer, bytes}, {layer, scale}, {layer, zero}, 2, 3);
}

void lower_integer_matmul_to_float(OnnxLayer& layer) {
  const Term bytes = operand(layer, 0);
  const Term zero = layer.has_input(4) ? operand(layer, 4) : bytes.number(0);
  set_scaled_sums(layer, bytes, operand(layer, 2), zero, 3, 5);
}

// ---- Attention ----

/// 1 for the keys that count and 0 for the others, shaped to broadcast with the scores. The input
/// has that for each key, or else each sample's end, and perhaps then each sample's start.
Term visible_keys(OnnxLayer& layer, const Attention& attention, const Term& given) {
  const Dim batch = attention.queries.dim(0);
  const Term numbers = given.cast(DataType::kFloat32);
  const auto step = [](const Term& x) { return x.apply("Clip", {{"min", 0.F}, {"max", 1.F}}); };
  if ((given.rank() == 2 || given.rank() == 3) &&
      (given.dim(-1) == attention.total_length() || given.dim(-1) == 1))
    return step(given.rank() == 2 ? numbers.unsqueeze(1) : numbers).unsqueeze(1);
  if (given.rank() != 1 || (given.dim(0) != batch && given.dim(0) != batch * 2))
    layer.refuse(fmt::format("a mask of {} is not supported", to_string(given.dims())));
  const Term key = counting(layer, attention.total_length(), DataType::kFloat32);
  const auto bound = [&](const Dim& first) {
    return numbers.slice(0, first, batch).reshape({batch, 1, 1, 1});
  };
  const Term before_end = step(bound(0) - key);
  return given.dim(0) == batch ? before_end : before_end * step(key + 1 - bound(batch));
}

/// The attention bias is input 5 of both operators.
Attention::Results attend_with_masks(OnnxLayer& layer, Attention attention,
                                     std::size_t mask_index) {
  if (const float scale = layer.take<float>("scale").value_or(0); scale != 0)
    attention.scale = scale;
  attention.is_causal = layer.take_int("unidirectional", 0) != 0;
  if (attention.is_causal && attention.queries.dim(2) != attention.keys.dim(2))
    layer.refuse("it is unidirectional, but its queries and keys differ in length");
  const float filter = layer.take<float>("mask_filter_value").value_or(-10000);
  if (layer.has_input(mask_index)) {
    const Term visible = visible_keys(layer, attention, operand(layer, mask_index));
    attention.add_bias((1 - visible) * std::max(filter, std::numeric_limits<float>::lowest()));
  }
  if (layer.has_input(5)) attention.add_bias(operand(layer, 5, 4));
  return attention.lower(layer);
}

void lower_projecting_attention(OnnxLayer& layer) {
  for (const char* flag : {"do_rotary", "past_present_share_buffer"})
    if (layer.take_int(flag, 0) != 0) layer.refuse(fmt::format("'{}' is not supported", flag));
  layer.take_any("rotary_embedding_dim");
  const Term x = operand(layer, 0, 3);
  const Term weights = operand(layer, 1, 2);
  const std::int64_t columns = weights.dim(1).pin();
  const Ints widths = layer.take<Ints>("qkv_hidden_sizes").value_or(Ints(3, columns / 3));
  if (widths.size() != 3 || Dim(widths[0]) + widths[1] + widths[2] != columns)
    layer.refuse(fmt::format("its {} columns are not queries, keys and values", columns));
  const auto heads = layer.require<std::int64_t>("num_heads");
  const auto project = [&](std::int64_t first, std::int64_t width) {
    Term y = x.combine("MatMul", {weights.slice(1, first, width)});
    if (layer.has_input(2)) y = y + operand(layer, 2, 1).slice(0, first, width);
    return split_heads(layer, y, heads);
  };
  Attention attention{project(0, widths[0]), project(widths[0], widths[1]),
                      project(widths[0] + widths[1], widths[2])};
  if (const auto past = optional_operand(layer, 4)) {
    attention.past_keys = past->at(0, 0);
    attention.past_values = past->at(0, 1);
  }
  const auto [output, keys, values] = attend_with_masks(layer, attention, 3);
  if (layer.has_output(1)) keys.unsqueeze(0).concat(0, values.unsqueeze(0)).set_as_output(1);
  merge_heads(output).set_as_output();
}

void lower_multi_head_attention(OnnxLayer& layer) {
  if (!layer.has_input(2)) layer.refuse("packed queries, keys and values are not supported");
  if (layer.input_count() > 8)
    layer.refuse("a cache that is shared with the past is not supported");
  const auto heads = layer.require<std::int64_t>("num_heads");
  const Dim width = operand(layer, 0, 3).dim(2);
  const auto by_head = [&](std::size_t index) {
    const Term x = operand(layer, index);
    if (x.rank() == 4) return x;  // A cache, which has its bias already.
    if (!layer.has_input(3)) return split_heads(layer, x, heads);
    const Dim first = width * static_cast<std::int64_t>(index);
    return split_heads(layer, x + operand(layer, 3, 1).slice(0, first, x.dim(-1)), heads);
  };
  const auto [output, keys, values] = attend_with_masks(
      layer,
      {by_head(0), by_head(1), by_head(2), optional_operand(layer, 6), optional_operand(layer, 7)},
      4);
  if (layer.has_output(1)) keys.set_as_output(1);
  if (layer.has_output(2)) values.set_as_output(2);
  merge_heads(output).set_as_output();
}

}  // namespace

OperatorTable microsoft_fusions() {
  return {{"Attention", {lower_projecting_attention}},
          {"BiasGelu", {lower_biased_gelu}},
          {"DynamicQuantizeMatMul", {lower_dynamic_matmul}},
          {"EmbedLayerNormalization", {lower_embedding_normalisation}},
          {"FastGelu", {lower_biased_gelu}},
          {"FusedConv", {lower_fused_conv}},
          {"FusedGemm", {lower_fused_gemm}},
          {"FusedMatMul", {lower_fused_matmul}},
          {"Gelu", {lower_biased_gelu}},
          {"MatMulIntegerToFloat", {lower_integer_matmul_to_float}},
          {"MultiHeadAttention", {lower_multi_head_attention}},
          {"QuickGelu", {lower_quick_gelu}},
          {"SkipLayerNormalization", {lower_skip_normalisation}},
          {"SkipSimplifiedLayerNormalization", {lower_skip_normalisation}}};
}

}  // namespace tandem::onnx
