#include "passes/precision.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>

#include "base/elements.hpp"
#include "base/log.hpp"
#include "graph/decomposition.hpp"

namespace tandem::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::NodeId;
using graph::Trait;
using graph::ValueId;

bool is_float_product(const Node& node) { return node.has(Trait::kProduct); }

/// How many products each of its results adds up.
std::int64_t term_count(const Graph& graph, const Node& product) {
  const Shape& a = graph.values[product.inputs[0]].shape;
  const Shape& b = graph.values[product.inputs[1]].shape;
  if (product.is("Conv")) return b[1] * b[2] * b[3];
  if (product.is("ConvTranspose")) return b[0] * b[2] * b[3];
  return product.is("Gemm") && product.get<std::int64_t>("transA") != 0 ? a[0] : a.back();
}

/// A layer of a network proper, rather than a small filter or a change of coordinates.
bool is_large_product(const Graph& graph, const Node& node) {
  return is_float_product(node) && term_count(graph, node) > 16;
}

void exempt(Node& node, std::string_view reason) {
  if (node.hints.erase("precision") == 0) return;
  log_debug(fmt::format("layer '{}' stays in float32, since {}", node.name, reason));
}

/// Whether the smallest change of a float input can change its result by a whole step.
bool is_decision(const Graph& graph, const Node& node) {
  const auto holds_floats = [&](ValueId value) { return is_float(graph.values[value].type); };
  if (node.is("Cast")) return holds_floats(node.inputs[0]) && !holds_floats(node.outputs[0]);
  return node.has(Trait::kDiscontinuous) && holds_floats(node.inputs[0]);
}

/// For each value, whether it lies behind more than two large products in a row. It is then a
/// network's estimate, whose error the user accepted by asking for 16 bits.
std::vector<bool> find_deep_values(const Graph& graph) {
  std::vector<int> depths(graph.values.size());
  std::vector<bool> deep(graph.values.size());
  for (const Node& node : graph.nodes) {
    int depth = 0;
    for (const ValueId input : node.inputs) {
      if (input != graph::kNoValue) depth = std::max(depth, depths[input]);
    }
    if (is_large_product(graph, node)) ++depth;
    for (const ValueId output : node.outputs) {
      depths[output] = depth;
      deep[output] = depth > 2;
    }
  }
  return deep;
}

/// For each layer, whether a decision depends on it other than through the body of a network.
std::vector<bool> find_deciding_layers(const Graph& graph, const std::vector<bool>& deep) {
  std::vector<bool> deciding(graph.nodes.size());
  std::vector<bool> decides(graph.values.size());
  std::vector<bool> in_body(graph.values.size());
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const bool is_body = is_large_product(graph, node) && deep[node.outputs[0]];
    const auto is_wanted = [&](ValueId value) { return decides[value] && !in_body[value]; };
    deciding[id] =
        is_decision(graph, node) || (!is_body && std::ranges::any_of(node.outputs, is_wanted));
    for (const ValueId input : node.inputs) {
      if (input == graph::kNoValue) continue;
      if (deciding[id]) decides[input] = true;
      if (is_body && deep[input]) in_body[input] = true;
    }
  }
  return deciding;
}

/// The layers between such a product and its decision follow it, and so share its partition.
void exempt_deciding_products(Graph& graph) {
  const std::vector<bool> deep = find_deep_values(graph);
  const std::vector<bool> deciding = find_deciding_layers(graph, deep);
  std::vector<bool> exact(graph.values.size());
  const auto is_exact = [&](ValueId value) { return value != graph::kNoValue && exact[value]; };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    if (!deciding[id]) continue;
    const bool follows = std::ranges::any_of(node.inputs, is_exact) && !deep[node.outputs[0]];
    if (!is_float_product(node) && !follows) continue;
    exempt(node, "it leads to an index or a condition");
    for (const ValueId output : node.outputs) exact[output] = true;
  }
}

/// With fixed sizes these layers are folded, in float32. Position tables need that: 16 bits do not
/// hold a large position. Layers that only look a table up lose nothing, and are spared a
/// partition.
void exempt_tables_of_sizes(Graph& graph) {
  std::vector<bool> is_table(graph.values.size());
  std::vector<bool> is_exact(graph.values.size());
  const auto is_known = [&](ValueId id) {
    return id == graph::kNoValue || is_table[id] || graph.values[id].constant ||
           graph.values[id].generator;
  };
  const auto has_exact = [&](const auto& values) {
    return std::ranges::any_of(values,
                               [&](ValueId id) { return id != graph::kNoValue && is_exact[id]; });
  };
  std::vector<Node*> layers;
  for (Node& node : graph.nodes) {
    if (!node.domain.empty() || !std::ranges::all_of(node.inputs, is_known)) continue;
    layers.push_back(&node);
    for (const ValueId output : node.outputs) {
      is_table[output] = true;
      is_exact[output] = !node.has(Trait::kMovesData) || has_exact(node.inputs);
    }
  }
  for (auto node = layers.rbegin(); node != layers.rend(); ++node) {
    if (!has_exact((*node)->outputs)) continue;
    exempt(**node, "it computes a table from the sizes");
    for (const ValueId input : (*node)->inputs) {
      if (input != graph::kNoValue) is_exact[input] = true;
    }
  }
}

/// Follows how large each value is likely to be, as a power of two.
class MagnitudeTracker {
 public:
  explicit MagnitudeTracker(Graph& graph)
      : graph_(graph), bits_(graph.values.size()), follows_product_(graph.values.size()) {}

  void exempt_overflowing_products() {
    for (Node& node : graph_.nodes) {
      if (!node.domain.empty()) continue;
      follows_product_[node.outputs[0]] =
          is_float_product(node) || std::ranges::any_of(node.inputs, [&](ValueId input) -> bool {
            return follows_product_[input];
          });
      bits_[node.outputs[0]] = is_float_product(node) ? judge_product(node) : result_bits(node);
    }
  }

 private:
  static constexpr double kActivationBits = 9;
  static constexpr double kHalfBits = 16;
  static constexpr double kTinyBits = -12;  ///< Most of such a tensor would be subnormal.
  static constexpr double kFloatBits = 128;

  /// The finite elements of a constant. Reading all of a network's weights would slow its loading,
  /// so a large one gives none, and counts as ordinary.
  std::vector<double> elements_of(ValueId value) const {
    const std::optional<graph::Constant>& constant = graph_.values[value].constant;
    if (!constant || graph_.values[value].bytes() > 1 << 18) return {};
    const Tensor content = constant->read().converted(DataType::kFloat64);
    std::vector<double> elements;
    std::ranges::copy_if(content.values<double>(), std::back_inserter(elements),
                         [](double x) { return std::isfinite(x); });
    return elements;
  }

  static double largest_bits(const std::vector<double>& elements) {
    double largest = 0;
    for (const double x : elements) largest = std::max(largest, std::fabs(x));
    return largest > 0 ? std::log2(largest) : 0;
  }

  bool is_constant(ValueId value) const { return graph_.values[value].constant.has_value(); }

  double bits(ValueId value) {
    std::optional<double>& known = bits_[value];
    if (known) return *known;
    return known.emplace(is_constant(value) ? largest_bits(elements_of(value)) : kActivationBits);
  }

  /// By how many bits weights enlarge a value, on average over the results. The terms of a sum can
  /// have random signs, as trained ones do, or all the same.
  static double gain_bits(const std::vector<double>& weights, std::int64_t terms) {
    double sum = 0;
    double squares = 0;
    for (const double x : weights) {
      sum += x;
      squares += x * x;
    }
    if (squares == 0) return 0;
    const double results = static_cast<double>(weights.size()) / static_cast<double>(terms);
    return std::log2(std::max(std::sqrt(squares / results), std::fabs(sum) / results));
  }

  double judge_product(Node& node) {
    const ValueId a = node.inputs[is_constant(node.inputs[0]) ? 1 : 0];
    const ValueId b = node.inputs[is_constant(node.inputs[0]) ? 0 : 1];
    const std::vector<double> weights = elements_of(b);
    const double b_bits = is_constant(b) ? largest_bits(weights) : bits(b);
    const double gain = gain_bits(weights, term_count(graph_, node));
    const bool enlarges = gain > 0 && bits(a) + gain > kHalfBits;
    if (enlarges || std::max(bits(a), b_bits) > kHalfBits ||
        std::min(bits(a), b_bits) < kTinyBits) {
      exempt(node, "its numbers can leave the range of f16");
    }
    if (!is_constant(b))
      return node.is("Gemm") || node.is("MatMul") ? bits(a) + b_bits : kActivationBits;
    // A network's weights are trained to give activations again, whatever they are given.
    const double scale = is_large_product(graph_, node) ? kActivationBits : bits(a);
    return enlarges ? scale + gain : scale;
  }

  double multiplied_bits(ValueId a, ValueId b) {
    // Inside a network, one of two different activations is a gate, as in a gated linear unit.
    const double larger = std::max(bits(a), bits(b));
    const bool is_gated = a != b && !is_constant(a) && !is_constant(b) && larger <= kHalfBits &&
                          (follows_product_[a] || follows_product_[b]);
    return is_gated ? std::min(larger, bits(a) + bits(b)) : bits(a) + bits(b);
  }

  double divided_bits(ValueId a, ValueId b) {
    // A computed divisor is seldom as large as it can be, as in 1 / (1 + exp(x)).
    return is_constant(b) ? bits(a) - bits(b) : std::max(bits(a) - bits(b), -kActivationBits);
  }

  double power_bits(ValueId base, ValueId exponent) {
    const std::vector<double> exponents = elements_of(exponent);
    return exponents.empty() ? kFloatBits : bits(base) * std::ranges::max(exponents);
  }

  double result_bits(const Node& node) {
    const ValueId x = node.inputs[0];
    if (node.has(Trait::kUnitRange)) return 0;
    if (node.has(Trait::kModestRange)) return kActivationBits;
    if (node.has(Trait::kHugeRange)) return kFloatBits;
    if (node.is("Sqrt")) return bits(x) / 2;
    if (node.is("Mul")) return multiplied_bits(x, node.inputs[1]);
    if (node.is("Div")) return divided_bits(x, node.inputs[1]);
    if (node.is("Pow")) return power_bits(x, node.inputs[1]);
    if (node.is("ReduceSum") || node.is("CumSum")) {
      return bits(x) + std::log2(graph_.values[x].shape[node.get<std::int64_t>("axis")] + 1);
    }
    if (node.is("Clip")) {
      const float bound = std::max({-node.get<float>("min"), node.get<float>("max"), 1.0F});
      return std::min<double>(bits(x), std::log2(bound));
    }
    std::optional<double> largest;
    for (const ValueId input : node.inputs) {
      if (!is_float(graph_.values[input].type)) continue;
      largest = std::max(largest.value_or(-kFloatBits), bits(input));
    }
    const bool is_small = is_constant(x) || graph_.values[x].type == DataType::kBool;
    return largest.value_or(is_small ? 0 : kActivationBits);
  }

  Graph& graph_;
  std::vector<std::optional<double>> bits_;
  std::vector<bool> follows_product_;
};

}  // namespace

void exempt_fragile_layers(Graph& graph, Precision precision) {
  if (precision == Precision::kFloat32) return;
  if (std::ranges::any_of(graph.nodes, graph::has_decomposition)) {
    // A whole layer is as fragile as its most fragile part.
    Graph parts = graph;
    const std::vector<NodeId> origins = graph::decompose_all(parts);
    exempt_fragile_layers(parts, precision);
    for (NodeId id = 0; id < origins.size(); ++id) {
      if (!parts.nodes[id].hints.contains("precision"))
        graph.nodes[origins[id]].hints.erase("precision");
    }
    return;
  }
  if (graph.symbols) exempt_tables_of_sizes(graph);
  exempt_deciding_products(graph);
  if (precision == Precision::kFloat16) MagnitudeTracker(graph).exempt_overflowing_products();
}

}  // namespace tandem::passes
