// Lowers ONNX's operators that work through a matrix or a sequence in steps, by writing each out.
#include <cmath>

#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

std::int64_t step_count(const OnnxLayer& layer, const Dim& size, std::int64_t most,
                        const char* what) {
  if (size > most)
    layer.refuse(fmt::format("it has {} {}, and the limit is {}", size.sample(), what, most));
  return size.pin();
}

/// Gaussian elimination with partial pivoting.
void lower_determinant(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  if (x.rank() < 2 || x.dim(-1) != x.dim(-2))
    layer.refuse(fmt::format("{} holds no square matrices", to_string(x.dims())));
  const Dims stack = axes_of(x.dims(), 0, x.rank() - 2);
  const Dim count = stack.count();
  Term rest = x.reshape({count, x.dim(-1), x.dim(-1)});
  Term product = x.number(1).expand({count, 1, 1});
  for (std::int64_t size = step_count(layer, x.dim(-1), 256, "rows"); size > 0; --size) {
    const Term best = rest.slice(2, 0, 1).apply("Abs").apply("TopK", {{"axis", 1}, {"k", 1}});
    const Term row = rest.combine("GatherElements", {best.expand({count, 1, size})}, {{"axis", 1}});
    const Term pivot = row.slice(2, 0, 1);
    product = product * where(equal(best, best.number(0)), pivot, pivot.apply("Neg"));
    if (size == 1) break;
    const Term numbers = (counting(layer, size - 1, DataType::kInt64) + 1).unsqueeze(1);
    const Term others =
        where(equal(numbers, best), rest.slice(1, 0, 1), rest.slice(1, 1, size - 1));
    // A pivot of 0 has already made the product 0.
    const Term factors =
        others.slice(2, 0, 1) / where(equal(pivot, x.number(0)), x.number(1), pivot);
    rest = others.slice(2, 1, size - 1) - factors * row.slice(2, 1, size - 1);
  }
  product.reshape(stack).set_as_output();
  layer.keep_in_float32();
}

/// From batch x tokens x packed heads, to tokens x batch x `wanted` heads x `rows` x the rest. Each
/// head is repeated as often as that takes.
Term by_token(OnnxLayer& layer, std::size_t input, std::int64_t heads, std::int64_t wanted,
              const Dim& rows) {
  const Term x = operand(layer, input, 3);
  if (axes_of(x.dims(), 0, 2) != axes_of(operand(layer, 0).dims(), 0, 2) ||
      x.dim(2) % (rows * heads) != 0)
    layer.refuse(
        fmt::format("its input {} of {} does not fit its heads", input, to_string(x.dims())));
  const Dim width = x.dim(2) / heads;
  return x.transpose({1, 0, 2})
      .reshape({x.dim(1), x.dim(0), heads, 1, width})
      .expand({x.dim(1), x.dim(0), heads, wanted / heads, width})
      .reshape({x.dim(1), x.dim(0), wanted, rows, width / rows});
}

void lower_linear_attention(OnnxLayer& layer) {
  const auto query_heads = layer.require<std::int64_t>("q_num_heads");
  const auto key_heads = layer.require<std::int64_t>("kv_num_heads");
  const std::int64_t value_heads = layer.take_int("v_num_heads", 0);
  const std::int64_t heads = value_heads != 0 ? value_heads : key_heads;
  if (std::min({query_heads, key_heads, heads}) < 1 || query_heads % key_heads != 0 ||
      heads % key_heads != 0 || (value_heads != 0 && query_heads != key_heads))
    layer.refuse("its numbers of heads do not divide each other");
  const std::string rule =
      layer.take_choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool is_gated = rule.starts_with("gated");
  const bool is_delta = rule.ends_with("delta");
  if (layer.has_input(4) != is_gated || layer.has_input(5) != is_delta)
    layer.refuse(fmt::format("its decay and beta do not suit the rule '{}'", rule));
  layer.take_any("chunk_size");

  // The queries that share a state are the rows of one matrix.
  const Term queries = by_token(layer, 0, key_heads, heads, query_heads / key_heads);
  const Term keys = by_token(layer, 1, key_heads, heads, 1);
  const Term values = by_token(layer, 2, heads, heads, 1);
  const Dim batch = keys.dim(1);
  const Dims shape{batch, heads, keys.dim(-1), values.dim(-1)};
  const Term zero = keys.number(0);
  Term state = layer.has_input(3) ? operand(layer, 3) : zero.expand(shape);
  const Term decays =
      is_gated ? by_token(layer, 4, heads, heads, 1).transpose({0, 1, 2, 4, 3}).apply("Exp") : zero;
  const bool shares_rate = is_delta && operand(layer, 5, 3).dim(2) == 1;
  const Term rates = is_delta ? by_token(layer, 5, shares_rate ? 1 : heads, heads, 1) : zero;
  if (state.dims() != shape || (is_delta && rates.dim(-1) != 1))
    layer.refuse("its past state or its beta does not fit its heads");

  std::vector<Term> outputs;
  std::vector<Term> states;
  const std::int64_t tokens = step_count(layer, keys.dim(0), 2048, "tokens");
  for (std::int64_t token = 0; token < tokens; ++token) {
    const Term key = keys.at(0, token);
    Term value = values.at(0, token);
    if (is_gated) state = state * decays.at(0, token);
    if (is_delta) value = (value - key.combine("MatMul", {state})) * rates.at(0, token);
    state = state + key.transpose({0, 1, 3, 2}) * value;
    outputs.push_back(queries.at(0, token).combine("MatMul", {state}).unsqueeze(1));
    if (layer.has_output(2)) states.push_back(state.unsqueeze(1));
  }
  const auto in_order = [&](const std::vector<Term>& parts, const Dims& each) {
    const Dims whole = joined({batch, tokens}, each);
    if (parts.empty()) return Term(layer, layer.empty(zero.type(), whole));
    return parts[0]
        .combine("Concat", {parts.begin() + 1, parts.end()}, {{"axis", 1}})
        .reshape(whole);
  };
  const float scale = layer.take<float>("scale").value_or(0);
  (in_order(outputs, {queries.dim(3) * heads * values.dim(-1)}) *
   (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(keys.dim(-1).pin()))))
      .set_as_output();
  const DataType state_type = layer.declared_input_type(layer.has_input(3) ? 3 : 0);
  if (layer.has_output(1)) layer.set_output(state.id(), 1, state_type);
  if (layer.has_output(2))
    layer.set_output(in_order(states, axes_of(shape, 1)).id(), 2, state_type);
}

}  // namespace

OperatorTable stepwise_operators() {
  return {{"Det", {lower_determinant}}, {"LinearAttention", {lower_linear_attention}}};
}

}  // namespace tandem::onnx
