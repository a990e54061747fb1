// Moves slices and constant factors into the weights of the matrix product that they follow. In
// attention that leaves three plain projections, and no scaling between the two products.
#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"
#include "passes/weight_budget.hpp"

namespace tandem::passes {
namespace {

using graph::Ints;
using graph::Node;
using graph::ValueId;

/// x W + b, with constant W and b.
struct Projection {
  Node product;
  std::optional<Node> addition;
  ValueId bias = graph::kNoValue;

  ValueId rebuild(Rewriter& graph, const std::function<ValueId(ValueId)>& change) const {
    const ValueId y = graph.add(product, "MatMul", {product.inputs[0], change(product.inputs[1])});
    return addition ? graph.add(*addition, "Add", {y, change(bias)}) : y;
  }
};

std::optional<Projection> projection_of(const Rewriter& graph, ValueId value) {
  Projection projection{.addition = graph.producer(value, "Add")};
  if (projection.addition) {
    const auto& terms = projection.addition->inputs;
    const std::size_t bias = graph.is_constant(terms[0]) ? 0 : 1;
    projection.bias = terms[bias];
    value = terms[1 - bias];
  }
  const auto product = graph.producer(value, "MatMul");
  if (!product || !graph.is_constant(product->inputs[1])) return {};
  if (projection.addition &&
      (!graph.is_constant(projection.bias) || graph.reader_count(value) != 1 ||
       !surely_equal(graph.dims(projection.bias), graph::Dims{graph.dims(value).back()}))) {
    return {};
  }
  projection.product = *product;
  return projection;
}

/// The values whose readers, through reshapes, all slice the last axis and together do not overlap.
std::vector<bool> find_divided(const graph::Graph& graph) {
  const graph::Uses uses(graph);
  const auto columns = [&](ValueId id) {
    return graph.values[id].shape.empty() ? 1 : graph.values[id].shape.back();
  };
  Ints taken(graph.values.size());  // Columns, counting each reader.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const ValueId input : node->inputs) {
      if (input == graph::kNoValue) continue;
      std::int64_t count = columns(input) + 1;
      if ((node->is("Slice") || node->is("Reshape")) && !graph.values[input].shape.empty()) {
        const ValueId output = node->outputs[0];
        graph::Dims from = graph.values[input].dims();
        const graph::Dims to = graph.values[output].dims();
        if (node->is("Slice")) {
          from.back() = columns(output);
          if (surely_equal(from, to) && node->dims_of("starts").back().is_fixed() &&
              node->get<Ints>("steps") == Ints(to.size(), 1))
            count = columns(output);
        } else if (!to.empty() && surely_equal(to.back(), from.back()) && !uses.is_output[output]) {
          count = taken[output];
        }
      }
      taken[input] += count;
    }
  }
  std::vector<bool> divided(taken.size());
  for (ValueId id = 0; id < taken.size(); ++id)
    divided[id] = !uses.is_output[id] && taken[id] <= columns(id);
  return divided;
}

void split_projections(graph::Graph& whole) {
  const std::vector<bool> divided = find_divided(whole);
  WeightBudget budget;
  Rewriter::apply(whole, [&](Rewriter& graph, const Node& node) -> std::optional<ValueId> {
    if (!node.is("Slice")) return {};
    const auto reshape = graph.producer(node.inputs[0], "Reshape");
    const ValueId source = reshape ? reshape->inputs[0] : node.inputs[0];
    if (source >= divided.size() || !divided[source]) return {};
    const auto projection = projection_of(graph, source);
    if (!projection) return {};
    const std::int64_t first = node.dims_of("starts").back().pin();
    const std::int64_t count = node.dims_of("shape").back().pin();
    const graph::Constant weights = graph.constant(projection->product.inputs[1]);
    const std::size_t elements = element_count(weights.shape()) / weights.shape().back() * count;
    if (!budget.admits(weights, to_string(Shape{first, count}), elements)) return {};
    const ValueId part = projection->rebuild(graph, [&](ValueId constant) {
      Shape shape = graph.shape(constant);
      Ints starts(shape.size(), 0);
      shape.back() = count;
      starts.back() = first;
      return graph.add(node, "Slice", {constant}, {{"starts", starts}, {"shape", shape}});
    });
    return graph.reshape(node, part, node.dims_of("shape"));
  });
}

/// `value` times `factor`, if a projection that nothing else reads can take the factor.
std::optional<ValueId> with_factor(Rewriter& graph, ValueId value, float factor, int depth,
                                   WeightBudget& budget) {
  if (graph.reader_count(value) != 1 || depth == 0) return {};
  if (const auto projection = projection_of(graph, value)) {
    const graph::Constant weights = graph.constant(projection->product.inputs[1]);
    // Scaled weights would no longer fit in 16 bits.
    if (weights.stored_type() != weights.type()) return {};
    if (!budget.admits(weights, scaled(weights, {factor}, false))) return {};
    return projection->rebuild(graph, [&](ValueId id) {
      return graph.add_constant(projection->product.name + "/scaled",
                                scaled(graph.constant(id), {factor}, false));
    });
  }
  auto node = graph.producer(value);
  if (!node || !(node->has(graph::Trait::kRearranges) || node->is("MatMul"))) return {};
  const auto input = with_factor(graph, node->inputs[0], factor, depth - 1, budget);
  if (!input) return {};
  node->inputs[0] = *input;
  return graph.add(*node, node->op, node->inputs, node->attributes);
}

std::optional<ValueId> fold_factor(Rewriter& graph, const Node& node, WeightBudget& budget) {
  constexpr int kLongestChain = 6;
  if (!node.is("Mul") && !node.is("Div")) return {};
  const std::size_t place = node.is("Mul") && graph.is_constant(node.inputs[0]) ? 0 : 1;
  const auto number = graph.scalar(node.inputs[place]);
  const ValueId x = node.inputs[1 - place];
  // An extreme factor could push the weights out of range.
  if (!number || !(std::abs(*number) > 1e-4F && std::abs(*number) < 1e4F)) return {};
  if (!surely_equal(graph.dims(x), graph.dims(node.outputs[0]))) return {};
  return with_factor(graph, x, node.is("Mul") ? *number : 1 / *number, kLongestChain, budget);
}

/// A device may pack a Gemm's weights with its alpha in them, which copies them for each alpha.
std::optional<ValueId> move_alpha_out(Rewriter& graph, const Node& node, WeightBudget& budget) {
  if (!graph.is_constant(node.inputs[1]) || node.get<float>("alpha") == 1) return {};
  const graph::Constant weights = graph.constant(node.inputs[1]);
  if (budget.admits(weights, scaled(weights, {node.get<float>("alpha")}, false))) return {};

  const auto times = [&](ValueId x, const char* attribute) {
    Tensor factor(DataType::kFloat32, {});
    factor.values<float>()[0] = node.get<float>(attribute);
    return graph.add(
        node, "Mul",
        {x, graph.add_constant(node.name + "/" + attribute, graph::Constant::derived(factor))});
  };
  graph::Attributes plain = node.attributes;
  plain["alpha"] = 1.F;
  const ValueId product =
      times(graph.add(node, "Gemm", {node.inputs[0], node.inputs[1]}, plain), "alpha");
  return node.inputs.size() == 2 ? product
                                 : graph.add(node, "Add", {product, times(node.inputs[2], "beta")});
}

}  // namespace

void fold_into_projections(graph::Graph& graph) {
  split_projections(graph);
  cancel_rearrangements(graph);
  WeightBudget budget;
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) {
    return node.is("Gemm") ? move_alpha_out(rewriter, node, budget)
                           : fold_factor(rewriter, node, budget);
  });
}

}  // namespace tandem::passes
