// Joins each Quantize with the float layers and the Dequantize before it into integer operators.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "passes/passes.hpp"
#include "passes/quantise/quantised.hpp"

namespace tandem::passes {
namespace {

using graph::Grid;
using graph::Ints;
using graph::Node;
using graph::ValueId;

/// Evaluates a formula of one 8-bit tensor for each of its 256 values, by folding constants.
class Tabulation {
 public:
  explicit Tabulation(Rewriter& graph) : graph_(graph) {}

  std::optional<ValueId> evaluate(ValueId value, int depth) {
    if (graph_.scalar(value))
      return graph_.add_constant("operand", graph_.constant(value).reshaped({}));
    if (const auto input = dequantised(graph_, value)) return all_values_of(*input);
    auto node = depth == 0 ? std::nullopt : graph_.producer(value);
    if (!node || !node->has(graph::Trait::kElementwise)) return {};
    for (ValueId& input : node->inputs) {
      const auto column = evaluate(input, depth - 1);
      if (!column) return {};
      input = *column;
    }
    if (graph_.reader_count(value) == 1) layers.push_back(node->name);
    return graph_.add(*node, node->op, node->inputs, node->attributes);
  }

  ValueId source = graph::kNoValue;
  std::vector<std::string> layers;

 private:
  std::optional<ValueId> all_values_of(const Quantised& input) {
    if (source != graph::kNoValue && source != input.value) return {};
    source = input.value;
    Tensor reals(DataType::kFloat32, {256});
    for (std::int64_t q = input.grid.lowest(); q <= input.grid.highest(); ++q)
      reals.values<float>()[q & 255] = input.grid.dequantise(q);
    return graph_.add_constant("arguments", graph::Constant::derived(reals));
  }

  Rewriter& graph_;
};

/// A Quantize on its way up the graph. It passes by copy, so that each branch has its own bounds.
class Requantiser {
 public:
  Requantiser(Rewriter& graph, const Node& quantize, const Grid& grid)
      : graph_(graph), quantize_(quantize), grid_(grid) {}

  /// `value` on the grid, if some layer before it can work on integers.
  std::optional<ValueId> fuse(ValueId value) const {
    const auto node = depth_ == 0 ? std::nullopt : graph_.producer(value);
    if (!node) return {};
    if (const auto table = as_lookup(*node)) return table;
    if (graph_.reader_count(value) != 1) return {};
    Requantiser above = *this;
    --above.depth_;
    if (node->is("Relu")) return above.through_clip(*node, 0, kUnbounded);
    if (node->is("Clip"))
      return above.through_clip(*node, node->get<float>("min"), node->get<float>("max"));
    if (node->has(graph::Trait::kSelectsFromFirst)) return above.through_move(*node);
    if (node->is("Concat")) return above.through_concat(*node);
    if (node->is("AveragePool")) return as_average(*node);
    if (node->is("Add") || node->is("Sub") || node->is("Mul")) return as_pair(*node);
    const auto product = as_integer_product(graph_, *node, grid_.scale / 100);
    return product ? requantise(product->node, product->scales) : std::nullopt;
  }

 private:
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  std::int64_t quantise(float real) const { return grid_.quantise(std::clamp(real, low_, high_)); }

  std::optional<ValueId> as_lookup(const Node& last) const {
    constexpr int kDeepestFormula = 6;
    Tabulation formula(graph_);
    const auto column = formula.evaluate(last.outputs[0], kDeepestFormula);
    if (!column || formula.source == graph::kNoValue ||
        !surely_equal(graph_.dims(formula.source), graph_.dims(last.outputs[0]))) {
      return {};
    }
    const Tensor reals = graph_.constant(*column).read();
    Ints table;
    bool changes = graph_.type(formula.source) != grid_.type;
    for (const float real : reals.values<float>()) {
      table.push_back(quantise(real));
      changes |= (table.back() & 255) != std::ssize(table) - 1;
    }
    if (!changes) return formula.source;
    Node named = last.is("Dequantize") ? quantize_ : last;
    std::erase(formula.layers, named.name);
    named.merged_names.insert(named.merged_names.end(), formula.layers.begin(),
                              formula.layers.end());
    return graph_.add(named, "Lookup", {formula.source},
                      {{"table", table}, {"to", static_cast<std::int64_t>(grid_.type)}});
  }

  std::optional<ValueId> through_clip(const Node& clip, float low, float high) {
    if (!(low <= high)) return {};
    std::tie(low_, high_) = std::pair{std::clamp(low, low_, high_), std::clamp(high, low_, high_)};
    clips_.push_back(clip.name);
    return fuse(clip.inputs[0]);
  }

  /// Rounding keeps the order of numbers, so it may also come before a MaxPool.
  std::optional<ValueId> through_move(Node node) const {
    const auto input = fuse(node.inputs[0]);
    if (!input) return {};
    node.inputs[0] = *input;
    if (node.is("Pad"))
      node.attributes["value"] = static_cast<float>(quantise(node.get<float>("value")));
    return graph_.add(node, node.op, node.inputs, node.attributes);
  }

  std::optional<ValueId> through_concat(Node node) const {
    for (ValueId& input : node.inputs) {
      if (const auto fused = fuse(input)) {
        input = *fused;
        continue;
      }
      if (!clips_.empty())
        input = graph_.add(quantize_, "Clip", {input}, {{"min", low_}, {"max", high_}});
      input = graph_.add(quantize_, "Quantize", {input}, grid_.quantize_attributes());
    }
    return graph_.add(node, node.op, node.inputs, node.attributes);
  }

  std::optional<ValueId> as_average(Node node) const {
    const auto x = dequantised(graph_, node.inputs[0]);
    const graph::Dims window = node.dims_of("kernel_shape");
    if (!x || window[0] * window[1] > INT32_MAX / 255) return {};
    node.op = "QAveragePool";
    node.inputs = {x->value};
    node.attributes["x_zero"] = x->grid.zero;
    return requantise(std::move(node), {x->grid.scale});
  }

  std::optional<ValueId> as_pair(Node node) const {
    const auto a = dequantised(graph_, node.inputs[0]);
    const auto b = dequantised(graph_, node.inputs[1]);
    if (!a || !b) return {};
    node.inputs = {a->value, b->value};
    node.attributes = {{"a_zero", a->grid.zero}, {"b_zero", b->grid.zero}};
    if (node.is("Mul")) {
      node.op = "QMul";
      return requantise(std::move(node), {a->grid.scale * b->grid.scale});
    }
    // The smaller factor is off by up to half a unit, 255 times over: keep that within half a step.
    const double unit = static_cast<double>(std::max(a->grid.scale, b->grid.scale)) / INT16_MAX;
    if (255 * unit > grid_.scale) return {};
    node.attributes["a_factor"] = std::int64_t{std::lrint(a->grid.scale / unit)};
    node.attributes["b_factor"] =
        std::int64_t{std::lrint(b->grid.scale / unit)} * (node.is("Sub") ? -1 : 1);
    node.op = "QAdd";
    return requantise(std::move(node), {static_cast<float>(unit)});
  }

  /// Adds an integer layer whose sums have these scales.
  std::optional<ValueId> requantise(Node node, std::vector<float> scales) const {
    for (float& scale : scales) {
      scale /= grid_.scale;
      if (!std::isnormal(scale)) return {};
    }
    node.attributes.insert({{"multiplier", scales},
                            {"y_zero", grid_.zero},
                            {"min", grid_.quantise(low_)},
                            {"max", grid_.quantise(high_)},
                            {"to", static_cast<std::int64_t>(grid_.type)}});
    node.merged_names.insert(node.merged_names.end(), clips_.begin(), clips_.end());
    return graph_.add(node, node.op, node.inputs, node.attributes);
  }

  Rewriter& graph_;
  const Node& quantize_;
  Grid grid_;
  float low_ = -kUnbounded;
  float high_ = kUnbounded;
  std::vector<std::string> clips_;
  int depth_ = 16;  ///< Bounds the recursion.
};

std::optional<ValueId> fuse_quantize(Rewriter& graph, const Node& node) {
  const auto grid =
      node.is("Quantize") ? Grid::of(node, graph.type(node.outputs[0])) : std::nullopt;
  return grid ? Requantiser(graph, node, *grid).fuse(node.inputs[0]) : std::nullopt;
}

/// A tensor times a table of itself, as in a Swish, is one table.
std::optional<ValueId> tabulate_gate(Rewriter& graph, const Node& product) {
  for (std::size_t side = 0; side < 2 && product.is("QMul"); ++side) {
    const ValueId x = product.inputs[1 - side];
    const auto gate = graph.producer(product.inputs[side], "Lookup");
    if (!gate || gate->inputs[0] != x || graph.reader_count(gate->outputs[0]) != 1) continue;
    Tensor all(graph.type(x), {256});
    for (std::size_t i = 0; i < all.bytes().size(); ++i) all.bytes()[i] = static_cast<std::byte>(i);
    std::vector inputs(2, graph.add_constant("arguments", graph::Constant::derived(all)));
    inputs[side] = graph.add(*gate, gate->op, {inputs[side]}, gate->attributes);
    const ValueId column = graph.add(product, product.op, inputs, product.attributes);
    const Tensor results = graph.constant(column).read().converted(DataType::kInt64);
    const std::span table = results.values<std::int64_t>();
    const ValueId merged = graph.add(
        product, "Lookup", {x},
        {{"table", Ints(table.begin(), table.end())}, {"to", product.get<std::int64_t>("to")}});
    graph.absorb(*gate);
    return merged;
  }
  return {};
}

}  // namespace

void compute_in_integers(graph::Graph& graph) {
  const auto has = [&](std::string_view op) {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) { return node.is(op); });
  };
  if (has("Dequantize")) {
    for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) fold_node(graph, id);
    remove_dead_code(graph);
    sink_dequantize(graph);
    Rewriter::apply(graph, fuse_quantize);
    sum_in_integers(graph);
  }
  if (has("QMul")) Rewriter::apply(graph, tabulate_gate);
}

}  // namespace tandem::passes
