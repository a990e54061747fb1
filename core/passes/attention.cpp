// Finds attention in the layers that exporters write for it: two products with a softmax between
// them, and whatever scales, caps and masks the scores.
#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tandem::passes {
namespace {

using graph::Dim;
using graph::Dims;
using graph::Ints;
using graph::kNoValue;
using graph::Node;
using graph::ValueId;

/// Added to a score, a number below this leaves nothing of it.
constexpr float kHidingScore = -1e9F;
/// Added to any score, this gives itself, so that the hidden keys of a query weigh the same.
constexpr float kErasingScore = -1e30F;
/// Added to kHidingScore, a smaller number changes nothing.
constexpr float kVanishingScore = 16;

Dims batch_axes_of(const Dims& matrices) { return {matrices.begin(), matrices.end() - 2}; }

bool have_same_matrices(const Dims& a, const Dims& b) {
  return a.size() >= 2 && b.size() >= 2 &&
         surely_equal(Dims(a.end() - 2, a.end()), Dims(b.end() - 2, b.end()));
}

/// Something that is added to the scores.
struct MaskTerm {
  ValueId value;
  Dims scores;                  ///< Their shape at that layer, to which the term broadcasts.
  float factor = 1;             ///< Of the layers after it.
  std::optional<Node> choice;   ///< A Where, if `value` is its condition.
  std::size_t scores_side = 0;  ///< Which input of that Where the scores are.
};

/// From the softmax's input back to the first product.
struct ScorePath {
  std::vector<Node> parts;
  std::vector<MaskTerm> terms;
  float scale = 1;
  float softcap = 0;
};

class AttentionMatch {
 public:
  AttentionMatch(Rewriter& graph, const Node& last) : graph_(graph), last_(last) {}

  std::optional<ValueId> replace(const MayJoin& may_join) {
    ScorePath start;
    const ValueId weights = before_reshapes(last_.inputs[0], start.parts);
    const ValueId unguarded = before_nan_guard(weights, start.parts);
    const auto softmax = graph_.producer(unguarded, "Softmax");
    if (!softmax || graph_.reader_count(weights) != 1 ||
        softmax->get<std::int64_t>("axis") != std::ssize(graph_.dims(unguarded)) - 1) {
      return {};
    }
    start.parts.push_back(*softmax);
    std::optional<ScorePath> path = trace(softmax->inputs[0], start);
    if (!path) return {};

    const Node product = path->parts.back();
    choose_heads(product, path->terms);
    const ValueId queries = before_factors(product.inputs[0], *path);
    const ValueId keys = before_factors(product.inputs[1], *path);
    const ValueId values = last_.inputs[1];
    const auto key_heads = heads_of(keys, product);
    const auto value_heads = heads_of(values, last_);
    if (!key_heads || !value_heads || !surely_equal(*key_heads, *value_heads) ||
        !surely_equal(heads_of(queries, product).value_or(0), heads_) || graph_.is_constant(keys) ||
        graph_.is_constant(values) || !std::isnormal(path->scale) ||
        !surely_equal(batch_axes_of(graph_.dims(last_.outputs[0])).count(), batch_ * heads_) ||
        !can_add_up(path->terms) || !(erases_scores(*path) || may_lower_fills(path->terms))) {
      return {};
    }
    path->parts.push_back(last_);
    if (!may_join(path->parts)) return {};

    std::vector<ValueId> inputs{
        by_head(queries, heads_),
        graph_.add(last_, "Transpose", {by_head(keys, *key_heads)}, {{"perm", Ints{0, 1, 3, 2}}}),
        by_head(values, *key_heads)};
    const std::optional<ValueId> mask = add_up(path->terms);
    const bool is_causal = mask && hides_the_future(*mask, graph_.dims(product.outputs[0]));
    if (mask && !is_causal) inputs.push_back(*mask);
    const ValueId result = graph_.add(last_, "Attention", inputs,
                                      {{"scale", path->scale},
                                       {"softcap", path->softcap},
                                       {"is_causal", std::int64_t{is_causal}},
                                       {"nan_guard", std::int64_t{unguarded != weights}}});
    path->parts.pop_back();
    for (const Node& part : path->parts) graph_.absorb(part);
    return graph_.reshape(last_, result, graph_.dims(last_.outputs[0]));
  }

 private:
  std::optional<Node> private_producer(ValueId value, std::string_view op = {}) const {
    return graph_.reader_count(value) == 1 ? graph_.producer(value, op) : std::nullopt;
  }

  bool regroups_batch(const Node& node) const {
    return node.is("Reshape") &&
           have_same_matrices(graph_.dims(node.inputs[0]), graph_.dims(node.outputs[0]));
  }

  ValueId before_reshapes(ValueId value, std::vector<Node>& parts) const {
    const auto node = private_producer(value);
    if (!node || !regroups_batch(*node)) return value;
    parts.push_back(*node);
    return node->inputs[0];
  }

  /// For Where(IsNaN(x), 0, x), gives x. IsNaN arrives as (x == x) == false.
  ValueId before_nan_guard(ValueId value, std::vector<Node>& parts) const {
    const auto choice = graph_.producer(value, "Where");
    if (!choice || graph_.scalar(choice->inputs[1]) != 0.F) return value;
    const ValueId x = choice->inputs[2];
    const auto negation = private_producer(choice->inputs[0], "Equal");
    const auto test = negation ? private_producer(negation->inputs[0], "Equal") : std::nullopt;
    if (!test || test->inputs != std::vector{x, x} || graph_.reader_count(x) != 3 ||
        !surely_equal(graph_.dims(x), graph_.dims(value)) || !is_false(negation->inputs[1])) {
      return value;
    }
    parts.insert(parts.end(), {*choice, *negation, *test});
    return x;
  }

  bool is_false(ValueId value) const {
    return graph_.is_constant(value) && element_count(graph_.shape(value)) == 1 &&
           graph_.constant(value).read().bytes()[0] == std::byte{0};
  }

  /// For a layer that multiplies by a positive number, its other input and that number.
  std::optional<std::pair<ValueId, float>> as_scaling(const Node& node) const {
    if (!node.is("Mul") && !node.is("Div")) return {};
    const std::size_t side = node.is("Mul") && graph_.scalar(node.inputs[0]) ? 1 : 0;
    const float number = graph_.scalar(node.inputs[1 - side]).value_or(0);
    if (!(number > 0) || !std::isnormal(number) ||
        !surely_equal(graph_.dims(node.inputs[side]), graph_.dims(node.outputs[0]))) {
      return {};
    }
    return std::pair{node.inputs[side], node.is("Mul") ? number : 1 / number};
  }

  ValueId before_factors(ValueId value, ScorePath& path) const {
    const auto node = private_producer(value);
    const auto scaling = node ? as_scaling(*node) : std::nullopt;
    if (!scaling) return value;
    path.parts.push_back(*node);
    path.scale *= scaling->second;
    return scaling->first;
  }

  /// The path ends with the product of the queries and the keys.
  std::optional<ScorePath> trace(ValueId scores, ScorePath path) const {
    constexpr std::size_t kLongestPath = 16;
    const auto node = private_producer(scores);
    if (!node || path.parts.size() == kLongestPath) return {};
    path.parts.push_back(*node);
    if (node->is("MatMul")) return path;
    if (regroups_batch(*node)) return trace(node->inputs[0], path);
    if (const auto scaling = as_scaling(*node)) {
      path.scale *= scaling->second;
      return trace(scaling->first, path);
    }
    if (path.softcap != 0) return {};
    if (node->is("Tanh") && std::isnormal(path.scale)) {
      path.softcap = path.scale;
      return trace(node->inputs[0], path);
    }
    if (!node->is("Add") && !node->is("Where")) return {};
    const std::size_t first = node->is("Where") ? 1 : 0;
    for (const std::size_t side : {first, first + 1}) {
      const ValueId other = node->inputs[2 * first + 1 - side];
      if (!surely_equal(graph_.dims(node->inputs[side]), graph_.dims(scores))) continue;
      MaskTerm term{other, graph_.dims(scores), path.scale};
      if (node->is("Where")) {
        if (!(graph_.scalar(other).value_or(0) * path.scale <= kHidingScore)) continue;
        term = {node->inputs[0], term.scores, path.scale, node, side};
      }
      ScorePath longer = path;
      longer.terms.push_back(term);
      if (auto whole = trace(node->inputs[side], longer)) return whole;
    }
    return {};
  }

  /// Some exporters merge the batch with the heads for the products. A neighbour then tells them
  /// apart.
  void choose_heads(const Node& product, const std::vector<MaskTerm>& terms) {
    Dims shape = graph_.dims(product.outputs[0]);
    for (const MaskTerm& term : terms) {
      if (shape.size() < 4) shape = term.scores;
    }
    const auto merger = graph_.producer(product.inputs[0]);
    const Dim count = batch_axes_of(shape).count();
    if (shape.size() < 4 && merger && regroups_batch(*merger) &&
        surely_equal(batch_axes_of(graph_.dims(merger->inputs[0])).count(), count)) {
      shape = graph_.dims(merger->inputs[0]);
    }
    heads_ = shape.size() < 4 ? 1 : shape[shape.size() - 3];
    batch_ = shape.size() < 4 ? count : Dims(shape.begin(), shape.end() - 3).count();
  }

  /// How many heads an operand of a product has: all, or one that is broadcast to all.
  std::optional<Dim> heads_of(ValueId operand, const Node& product) const {
    const Dims own = batch_axes_of(graph_.dims(operand));
    Dims whole = batch_axes_of(graph_.dims(product.outputs[0]));
    if (surely_equal(own.count(), whole.count())) return heads_;
    if (!surely_equal(whole.back(), heads_)) return {};
    whole.back() = 1;
    return surely_equal(own, whole) ? std::optional<Dim>(1) : std::nullopt;
  }

  ValueId by_head(ValueId matrices, const Dim& heads) {
    const Dims shape = graph_.dims(matrices);
    return graph_.reshape(last_, matrices, {batch_, heads, shape[shape.size() - 2], shape.back()});
  }

  /// The term's shape as a mask of the operator, whose first axis may repeat along the batch.
  std::optional<Dims> as_mask(const MaskTerm& term) const {
    Dims own = graph_.dims(term.value);
    own.insert(own.begin(), term.scores.size() - own.size(), 1);
    const auto count = [](const Dims& dims, std::size_t begin, std::size_t end) {
      return Dims(dims.begin() + begin, dims.begin() + end).count();
    };
    const std::size_t rows = own.size() - 2;
    std::size_t first = 0;
    while (first < rows && surely_equal(own[first], 1)) ++first;
    const auto as = [&](const Dim& batch, const Dim& heads) {
      return Dims{batch, heads, own[rows], own.back()};
    };
    if (first == rows) return as(1, 1);
    const Dim all = count(own, first, rows);
    if (surely_equal(all, count(term.scores, first, rows)) && surely_divides(heads_, all))
      return as(all / heads_, heads_);
    for (std::size_t end = rows; end > first && surely_equal(count(own, end, rows), 1); --end) {
      if (surely_equal(count(term.scores, end, rows), heads_) &&
          surely_equal(all, count(term.scores, first, end)))
        return as(all, 1);
    }
    return {};
  }

  bool can_add_up(const std::vector<MaskTerm>& terms) const {
    Dim period = 1;
    for (const MaskTerm& term : terms) {
      const std::optional<Dims> shape = as_mask(term);
      if (!shape) return false;
      if (surely_equal(period, 1)) period = shape->front();
      if (!surely_equal(shape->front(), 1) && !surely_equal(shape->front(), period)) return false;
    }
    return true;
  }

  float fill_of(const MaskTerm& term) const {
    return graph_.scalar(term.choice->inputs[3 - term.scores_side]).value() * term.factor;
  }

  /// A Where replaces a score, but the operator's mask is added to it. Where a query sees no key,
  /// the two agree only if that sum rounds the score away.
  bool erases_scores(const ScorePath& path) const {
    return (path.softcap != 0 && path.softcap < kVanishingScore) ||
           std::ranges::all_of(path.terms, [&](const MaskTerm& term) {
             return !term.choice || fill_of(term) <= kErasingScore;
           });
  }

  /// They may become kErasingScore if no other hidden key has to be weighed against them.
  bool may_lower_fills(const std::vector<MaskTerm>& terms) const {
    std::optional<float> fill;
    return std::ranges::all_of(terms, [&](const MaskTerm& term) {
      if (term.choice) {
        if (!fill) fill = fill_of(term);
        return *fill == fill_of(term);
      }
      if (!graph_.is_constant(term.value)) return false;
      const Tensor content = graph_.constant(term.value).read();
      return std::ranges::all_of(content.values<float>(), [&](float x) {
        return std::abs(x * term.factor) < kVanishingScore || x == -INFINITY;
      });
    });
  }

  ValueId number(float value) {
    Tensor content(DataType::kFloat32, {});
    content.values<float>()[0] = value;
    return graph_.add_constant(last_.name + "/constant", graph::Constant::derived(content));
  }

  /// A Where replaces all that was added before it, which shows where a query sees no key.
  ValueId choose(const MaskTerm& term, std::optional<ValueId> earlier, bool lowers_fill) {
    const std::size_t fill_side = 3 - term.scores_side;
    const float fill = fill_of(term);
    std::vector<ValueId> inputs(3);
    inputs[0] = graph_.reshape(last_, term.value, *as_mask(term));
    inputs[term.scores_side] = earlier ? *earlier : number(0);
    inputs[fill_side] = number(lowers_fill ? std::min(fill, kErasingScore) : fill);
    return graph_.add(last_, "Where", inputs);
  }

  std::optional<ValueId> add_up(const std::vector<MaskTerm>& terms) {
    std::optional<ValueId> sum;
    for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
      if (term->choice) {
        sum = choose(*term, sum, may_lower_fills(terms));
        continue;
      }
      ValueId x = term->value;
      if (term->factor != 1) x = graph_.add(last_, "Mul", {x, number(term->factor)});
      x = graph_.reshape(last_, x, *as_mask(*term));
      sum = sum ? graph_.add(last_, "Add", {*sum, x}) : x;
    }
    return sum;
  }

  bool hides_the_future(ValueId mask, const Dims& scores) const {
    if (!graph_.is_constant(mask)) return false;
    const Shape shape = graph_.shape(mask);
    if (shape[0] * shape[1] != 1 || !have_same_matrices(shape, scores)) return false;
    const Tensor content = graph_.constant(mask).read();
    const auto elements = content.values<float>();
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
      const bool is_future = i % shape[3] > i / shape[3];
      if (is_future ? !(elements[i] <= kHidingScore) : elements[i] != 0) return false;
    }
    return true;
  }

  Rewriter& graph_;
  const Node& last_;
  Dim batch_;
  Dim heads_;
};

/// For keys or values in which each head was repeated for its group, those before that.
std::optional<ValueId> before_repetition(const Rewriter& graph, ValueId value) {
  const auto merger = graph.producer(value, "Reshape");
  const auto expansion = merger ? graph.producer(merger->inputs[0], "Expand") : std::nullopt;
  if (!expansion) return {};
  const Dims whole = graph.dims(value);
  Dims groups = graph.dims(expansion->outputs[0]);
  if (groups.size() != 5 || !surely_equal(groups[0], whole[0]) ||
      !have_same_matrices(groups, whole)) {
    return {};
  }
  groups[2] = 1;
  if (!surely_equal(graph.dims(expansion->inputs[0]), groups)) return {};
  return expansion->inputs[0];
}

std::optional<ValueId> group_heads(Rewriter& graph, const Node& node) {
  if (!node.is("Attention")) return {};
  const auto keys = before_repetition(graph, node.inputs[1]);
  const auto values = before_repetition(graph, node.inputs[2]);
  if (!keys || !values || !surely_equal(graph.dims(*keys)[1], graph.dims(*values)[1])) return {};
  std::vector<ValueId> inputs = node.inputs;
  for (const std::size_t i : {1, 2}) {
    const ValueId groups = i == 1 ? *keys : *values;
    Dims shape = graph.dims(groups);
    shape.erase(shape.begin() + 2);
    inputs[i] = graph.reshape(node, groups, shape);
  }
  return graph.add(node, node.op, inputs, node.attributes);
}

/// Keys and values that are joined only for this layer become its past, which a device can read
/// where it lies.
std::optional<ValueId> take_past(Rewriter& graph, const Node& node, const MayJoin& may_join) {
  if (!node.is("Attention") || node.get<std::int64_t>("is_causal") != 0) return {};
  std::vector<Node> parts;
  for (const ValueId joined : {node.inputs[1], node.inputs[2]}) {
    const auto concat = graph.producer(joined, "Concat");
    if (!concat || graph.reader_count(joined) != 1 || concat->inputs.size() != 2 ||
        concat->get<std::int64_t>("axis") != 2 || graph.is_constant(concat->inputs[0]) ||
        graph.is_constant(concat->inputs[1])) {
      return {};
    }
    parts.push_back(*concat);
  }
  const std::vector<ValueId> keys = parts[0].inputs;
  const std::vector<ValueId> values = parts[1].inputs;
  parts.push_back(node);
  if (!surely_equal(graph.dims(keys[0])[2], graph.dims(values[0])[2]) || !may_join(parts))
    return {};
  const ValueId mask = node.inputs.size() > 3
                           ? node.inputs[3]
                           : graph.add_constant(node.name + "/constant",
                                                graph::Constant::derived({DataType::kFloat32, {}}));
  const ValueId result =
      graph.add(node, node.op, {node.inputs[0], keys[1], values[1], mask, keys[0], values[0]},
                node.attributes);
  graph.absorb(parts[0]);
  graph.absorb(parts[1]);
  return result;
}

}  // namespace

void recognise_attention(graph::Graph& graph, const MayJoin& may_join) {
  bool has_found = false;
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) -> std::optional<ValueId> {
    if (!node.is("MatMul")) return {};
    const auto result = AttentionMatch(rewriter, node).replace(may_join);
    has_found = has_found || result.has_value();
    return result;
  });
  if (!has_found) return;
  cancel_rearrangements(graph);
  Rewriter::apply(graph, group_heads);
  cancel_rearrangements(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) {
    return take_past(rewriter, node, may_join);
  });
}

}  // namespace tandem::passes
