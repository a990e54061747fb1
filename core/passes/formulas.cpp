// Finds the formulas that exporters write for operators which their opset lacks.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/elements.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tandem::passes {
namespace {

using graph::Node;
using graph::ValueId;

/// One attempt at a match, which remembers the layers that it went through.
class Match {
 public:
  Match(Rewriter& graph, const Node& last) : graph_(graph), last_(last) {}

  /// The inputs of the layer that computes `value`; none unless it has this operator.
  std::vector<ValueId> operands(ValueId value, std::string_view op) {
    const auto node = graph_.producer(value, op);
    if (!node) return {};
    parts_.push_back(*node);
    return node->inputs;
  }
  /// kNoValue passes through these two, so that they chain.
  ValueId argument(ValueId value, std::string_view op) {
    const auto inputs = value == graph::kNoValue ? std::vector<ValueId>() : operands(value, op);
    return inputs.empty() ? graph::kNoValue : inputs[0];
  }
  /// For `value` = x + c, gives x and sets `number` to c.
  ValueId without_addend(ValueId value, float& number) {
    const auto inputs = value == graph::kNoValue ? std::vector<ValueId>() : operands(value, "Add");
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto scalar = graph_.scalar(inputs[i]);
      if (!scalar) continue;
      number = *scalar;
      return inputs[1 - i];
    }
    return graph::kNoValue;
  }

  struct Product {
    double coefficient = 1;
    std::vector<ValueId> factors;
  };
  /// `value` as a number times other values, through at most `depth` levels. `atom` stays whole.
  void multiply_out(ValueId value, ValueId atom, int depth, Product& product) {
    if (const auto number = graph_.scalar(value)) {
      product.coefficient *= *number;
      return;
    }
    const auto node = value == atom || depth == 0 ? std::nullopt : graph_.producer(value);
    const float second =
        node && node->inputs.size() == 2 ? graph_.scalar(node->inputs[1]).value_or(0) : 0;
    std::vector<ValueId> inner;
    if (node && node->is("Mul")) {
      inner = node->inputs;
    } else if (second != 0 && node->is("Div")) {
      inner = {node->inputs[0]};
      product.coefficient /= second;
    } else if ((second == 2 || second == 3) && node->is("Pow")) {
      inner.assign(static_cast<std::size_t>(second), node->inputs[0]);
    }
    if (inner.empty()) return product.factors.push_back(value);
    parts_.push_back(*node);
    for (const ValueId input : inner) multiply_out(input, atom, depth - 1, product);
  }
  /// Whether `value` is `coefficient` times x to this power.
  bool is_power(ValueId value, double coefficient, ValueId x, std::size_t power) {
    if (value == graph::kNoValue) return false;
    Product product;
    multiply_out(value, x, 3, product);
    return is_near(product.coefficient, coefficient) && product.factors == std::vector(power, x);
  }
  static bool is_near(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); }

  /// For `value` = the mean of x along its last axis, gives x.
  ValueId averaged(ValueId value) {
    const auto layer =
        value == graph::kNoValue ? std::nullopt : graph_.producer(value, "ReduceMean");
    const bool is_last =
        layer && layer->get<std::int64_t>("axis") == std::ssize(graph_.dims(value)) - 1;
    return is_last ? argument(value, "ReduceMean") : graph::kNoValue;
  }
  /// For `value` = 1 / sqrt(x), gives x.
  ValueId under_inverse_root(ValueId value) {
    if (const auto power = operands(value, "Pow"); !power.empty())
      return graph_.scalar(power[1]) == -0.5F ? power[0] : graph::kNoValue;
    const auto quotient = operands(value, "Div");
    if (quotient.empty() || graph_.scalar(quotient[0]) != 1.F) return graph::kNoValue;
    return argument(quotient[1], "Sqrt");
  }

  /// The layers so far, and then the last.
  std::vector<Node> layers() const {
    std::vector<Node> all = parts_;
    all.push_back(last_);
    return all;
  }

  std::optional<ValueId> replace_by(const std::string& op, const std::vector<ValueId>& inputs,
                                    const graph::Attributes& attributes = {}) {
    if (!surely_equal(graph_.dims(inputs[0]), graph_.dims(last_.outputs[0]))) return {};
    const ValueId result = graph_.add(last_, op, inputs, attributes);
    for (const Node& part : parts_) {
      if (graph_.reader_count(part.outputs[0]) == 1) graph_.absorb(part);
    }
    return result;
  }

 private:
  Rewriter& graph_;
  const Node& last_;
  std::vector<Node> parts_;
};

/// sqrt(2 / pi) (x + 0.044715 x^3)
bool is_gelu_cubic(Match& match, ValueId value, ValueId x) {
  if (value == graph::kNoValue) return false;
  Match::Product outer;
  match.multiply_out(value, x, 1, outer);
  if (outer.factors.size() != 1 ||
      !Match::is_near(outer.coefficient, std::sqrt(2 / std::numbers::pi))) {
    return false;
  }
  const auto terms = match.operands(outer.factors[0], "Add");
  return std::ranges::count(terms, x) == 1 &&
         match.is_power(terms[terms[0] == x ? 1 : 0], 0.044715, x, 3);
}

/// x (1 + erf(x / sqrt 2)) / 2 or its tanh form, with the factors in any order.
std::optional<ValueId> as_gelu(Rewriter& graph, const Node& node) {
  if (!node.is("Mul")) return {};
  for (const std::size_t nested : {0, 1}) {
    for (const std::size_t gate : {0, 1}) {
      Match match(graph, node);
      Match::Product product;
      match.multiply_out(node.inputs[nested], graph::kNoValue, 1, product);
      match.multiply_out(node.inputs[1 - nested], graph::kNoValue, 0, product);
      if (product.factors.size() != 2 || product.coefficient != 0.5) continue;
      const ValueId x = product.factors[1 - gate];
      float one = 0;
      const ValueId curve = match.without_addend(product.factors[gate], one);
      if (one != 1) continue;
      if (match.is_power(match.argument(curve, "Erf"), 1 / std::numbers::sqrt2, x, 1)) {
        return match.replace_by("Gelu", {x});
      }
      if (is_gelu_cubic(match, match.argument(curve, "Tanh"), x)) {
        return match.replace_by("Gelu", {x}, {{"approximate", std::string("tanh")}});
      }
    }
  }
  return {};
}

/// x times HardSigmoid(x) with a slope of a sixth.
std::optional<ValueId> as_hard_swish(Rewriter& graph, const Node& node) {
  for (std::size_t i = 0; node.is("Mul") && i < 2; ++i) {
    const auto gate = graph.producer(node.inputs[i], "HardSigmoid");
    if (!gate || !Match::is_near(gate->get<float>("alpha"), 1.0 / 6) ||
        gate->get<float>("beta") != 0.5F) {
      continue;
    }
    Match match(graph, node);
    const ValueId x = match.argument(node.inputs[i], "HardSigmoid");
    if (x == node.inputs[1 - i]) return match.replace_by("HardSwish", {x});
  }
  return {};
}

/// x clip(x + 3, 0, 6) / 6, with the factors in any order.
std::optional<ValueId> as_clipped_hard_swish(Rewriter& graph, const Node& node) {
  const float divisor = node.is("Div") ? graph.scalar(node.inputs[1]).value_or(0) : 0;
  if (!node.is("Mul") && divisor == 0) return {};
  for (const std::size_t nested : {0, 1}) {
    for (const std::size_t gate : {0, 1}) {
      Match match(graph, node);
      Match::Product product;
      match.multiply_out(node.inputs[nested], graph::kNoValue, 1, product);
      if (divisor != 0) {
        product.coefficient /= divisor;
      } else {
        match.multiply_out(node.inputs[1 - nested], graph::kNoValue, 0, product);
      }
      if (product.factors.size() != 2 || !Match::is_near(product.coefficient, 1.0 / 6)) continue;
      const auto clip = graph.producer(product.factors[gate], "Clip");
      if (!clip || clip->get<float>("min") != 0 || clip->get<float>("max") != 6) continue;
      float three = 0;
      const ValueId x = match.without_addend(match.argument(product.factors[gate], "Clip"), three);
      if (three == 3 && x == product.factors[1 - gate]) return match.replace_by("HardSwish", {x});
    }
  }
  return {};
}

/// (x - mean x) / sqrt(mean (x - mean x)^2 + epsilon), along the last axis.
std::optional<ValueId> as_layer_norm(Rewriter& graph, const Node& node) {
  if (!node.is("Div")) return {};
  Match match(graph, node);
  const ValueId centred = node.inputs[0];
  const auto difference = match.operands(centred, "Sub");
  if (difference.empty() || match.averaged(difference[1]) != difference[0]) return {};
  float epsilon = 0;
  const ValueId variance = match.without_addend(match.argument(node.inputs[1], "Sqrt"), epsilon);
  if (!match.is_power(match.averaged(variance), 1, centred, 2)) return {};
  return match.replace_by("LayerNormalization", {difference[0]}, {{"epsilon", epsilon}});
}

/// x / sqrt(mean x^2 + epsilon), along the last axis.
std::optional<ValueId> as_rms_norm(Rewriter& graph, const Node& node, const MayJoin& may_join) {
  const std::size_t sides = node.is("Mul") ? 2 : node.is("Div") ? 1 : 0;
  for (std::size_t side = 0; side < sides; ++side) {
    Match match(graph, node);
    const ValueId x = node.inputs[side];
    const ValueId root = node.inputs[1 - side];
    float epsilon = 0;
    const ValueId mean = match.without_addend(
        node.is("Mul") ? match.under_inverse_root(root) : match.argument(root, "Sqrt"), epsilon);
    if (match.is_power(match.averaged(mean), 1, x, 2) && may_join(match.layers()))
      return match.replace_by("RMSNormalization", {x}, {{"epsilon", epsilon}});
  }
  return {};
}

/// The scale, and then the bias, that follow a normalisation without them.
std::optional<ValueId> extend_norm(Rewriter& graph, const Node& node, std::string_view op) {
  if (!node.is("Mul") && !node.is("Add")) return {};
  for (const std::size_t i : {0, 1}) {
    auto norm = graph.producer(node.inputs[i], op);
    if (!norm || graph.reader_count(node.inputs[i]) != 1 ||
        norm->inputs.size() != (node.is("Mul") ? 1 : 2)) {
      continue;
    }
    const graph::Dims x = graph.dims(node.inputs[i]);
    const ValueId operand = node.inputs[1 - i];
    if (!surely_equal(graph.dims(operand),
                      graph::Dims(x.begin() + norm->get<std::int64_t>("axis"), x.end())))
      continue;
    norm->inputs.push_back(operand);
    const ValueId result = graph.add(*norm, norm->op, norm->inputs, norm->attributes);
    graph.absorb(node);
    return result;
  }
  return {};
}

}  // namespace

void recognise_formulas(graph::Graph& graph) {
  Rewriter::apply(graph, [](Rewriter& rewriter, const Node& node) -> std::optional<ValueId> {
    if (rewriter.type(node.outputs[0]) != DataType::kFloat32) return {};
    for (const auto rule : {as_gelu, as_hard_swish, as_clipped_hard_swish, as_layer_norm}) {
      if (const auto result = rule(rewriter, node)) return result;
    }
    return extend_norm(rewriter, node, "LayerNormalization");
  });
}

void recognise_rms_norms(graph::Graph& graph, const MayJoin& may_join) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<ValueId> {
    if (rewriter.type(node.outputs[0]) != DataType::kFloat32) return {};
    if (const auto result = as_rms_norm(rewriter, node, may_join)) return result;
    for (const ValueId input : node.inputs) {
      const auto norm = rewriter.producer(input, "RMSNormalization");
      if (norm && node.is("Mul") && may_join({node, *norm}))
        return extend_norm(rewriter, node, norm->op);
    }
    return {};
  });
}

}  // namespace tandem::passes
