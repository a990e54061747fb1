#include "formats/half_casts.hpp"

#include <algorithm>

#include "formats/layer_writer.hpp"
#include "passes/rewriter.hpp"

namespace tandem {
namespace {

using graph::Node;
using graph::ValueId;

constexpr const char* kHalfCastHint = "half_cast";

DataType target_of(const Node& cast) {
  return static_cast<DataType>(std::stoi(cast.hints.at(kHalfCastHint)));
}

/// Rounds to nearest even with float32 operators that every plugin has.
class HalfRounding {
 public:
  HalfRounding(passes::Rewriter& graph, Node cast) : graph_(graph), cast_(std::move(cast)) {
    cast_.hints = {{"precision", "f32"}};
  }

  ValueId to_float16(ValueId x) {
    constexpr float kLeastNormal = 0x1p-14F;
    // Whatever rounds to 2^16 overflows on the way.
    const ValueId normal = times(times(shortened(x, 13, 0x1p16F), 0x1p112F), 0x1p-112F);
    const ValueId units = add("Round", {times(clip(x, kLeastNormal), 0x1p24F)});
    return joined(times(units, 0x1p-24F), normal, kLeastNormal);
  }

  ValueId to_bfloat16(ValueId x) {
    constexpr float kLeastNormal = 0x1p-126F;
    // Large numbers are scaled down, which makes room for `shortened`.
    const ValueId large = times(shortened(times(x, 0x1p-17F), 16, 0x1p111F), 0x1p17F);
    const ValueId normal = joined(shortened(x, 16, 1), large, 1);
    // The unit of the subnormal numbers, 2^-133, takes two factors.
    const ValueId units = add("Round", {times(clip(times(x, 0x1p126F), 1), 0x1p7F)});
    return joined(times(clip(times(units, 0x1p-7F), 1), kLeastNormal), normal, kLeastNormal);
  }

 private:
  /// `x` within ±`limit`, without the last `bits` bits of its significand: Veltkamp's splitting.
  /// The clips also keep a compiler from fusing or cancelling its steps.
  ValueId shortened(ValueId x, int bits, float limit) {
    const auto factor = static_cast<float>((1 << bits) + 1);
    const ValueId spread = clip(times(x, factor), limit * factor);
    const ValueId excess = clip(add("Sub", {spread, clip(x, limit)}), limit * factor);
    return add("Sub", {spread, excess});
  }

  /// `inner` within ±`border`, and `outer` beyond that, where `inner` is ±`border`.
  ValueId joined(ValueId inner, ValueId outer, float border) {
    return add("Sub", {inner, add("Sub", {clip(outer, border), outer})});
  }

  ValueId clip(ValueId x, float limit) {
    return add("Clip", {x}, {{"min", -limit}, {"max", limit}});
  }

  ValueId times(ValueId x, float factor) {
    return add("Mul", {x, graph_.add_constant(cast_.name + "/constant",
                                              constant_of<float>({factor}, {}))});
  }

  ValueId add(const std::string& op, std::vector<ValueId> inputs,
              graph::Attributes attributes = {}) {
    Node step = cast_;
    if (steps_++ > 0) {
      step.merged_names.push_back(step.name);
      step.name += "/" + op + "_" + std::to_string(steps_);
    }
    return graph_.add(step, op, std::move(inputs), std::move(attributes));
  }

  passes::Rewriter& graph_;
  Node cast_;
  int steps_ = 0;
};

/// How the lack of a value's rounding would show, from least to most.
enum class Exposure {
  kNone,      ///< It goes only into products, or is not used.
  kHalfPort,  ///< It is an output, which the runtime rounds.
  kNextCast,  ///< It goes through 16-bit arithmetic into a cast that rounds.
  kResult,    ///< It goes through arithmetic to an output, or to a step function.
};

Exposure exposure_of_inputs(const graph::Graph& graph, const Node& node, Exposure output) {
  if (!node.domain.empty() || node.has(graph::Trait::kDiscontinuous) ||
      graph.values[node.outputs[0]].type != DataType::kFloat32)
    return Exposure::kResult;
  if (node.has(graph::Trait::kAveragesErrors)) return Exposure::kNone;
  if (node.has(graph::Trait::kMovesData)) return output;
  return output == Exposure::kHalfPort ? Exposure::kResult : output;
}

/// For each value that a marked cast gives, whether its rounding would be missed.
std::vector<bool> find_exposed(const graph::Graph& graph) {
  std::vector<Exposure> exposure(graph.values.size());
  std::vector<bool> is_widened(graph.values.size());
  const auto raise = [&](ValueId value, Exposure level) {
    if (value != graph::kNoValue) exposure[value] = std::max(exposure[value], level);
  };
  for (const graph::Port& port : graph.outputs)
    raise(port.value, is_half(port.type) ? Exposure::kHalfPort : Exposure::kResult);

  std::vector<bool> exposed(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->outputs.empty()) continue;
    const ValueId y = node->outputs[0];
    if (!is_half_cast(*node)) {
      for (const ValueId x : node->inputs) {
        raise(x, exposure_of_inputs(graph, *node, exposure[y]));
        if (node->has(graph::Trait::kMovesData) && is_widened[y]) is_widened[x] = true;
      }
    } else if (is_half(target_of(*node))) {
      exposed[y] = is_widened[y] || exposure[y] > Exposure::kHalfPort;
      if (exposed[y]) raise(node->inputs[0], Exposure::kNextCast);
    } else {
      is_widened[node->inputs[0]] = true;
      if (exposure[y] == Exposure::kResult) raise(node->inputs[0], Exposure::kResult);
    }
  }
  return exposed;
}

/// For each value, the 16-bit type that holds all its elements exactly, or else another type.
std::vector<DataType> find_exact_types(const graph::Graph& graph,
                                       const std::vector<bool>& exposed) {
  std::vector<DataType> types(graph.values.size(), DataType::kFloat32);
  for (const graph::Port& port : graph.inputs) types[port.value] = port.type;
  for (const Node& node : graph.nodes) {
    if (is_half_cast(node) && exposed[node.outputs[0]])
      types[node.outputs[0]] = target_of(node);
    else if (is_half_cast(node) || node.has(graph::Trait::kSelectsFromFirst))
      types[node.outputs[0]] = types[node.inputs[0]];
  }
  return types;
}

}  // namespace

void mark_half_cast(Node& cast, DataType to) {
  cast.hints[kHalfCastHint] = std::to_string(static_cast<int>(to));
}

bool is_half_cast(const Node& node) { return node.hints.contains(kHalfCastHint); }

void lower_half_casts(graph::Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_half_cast)) return;
  std::vector<bool> rounds = find_exposed(graph);
  const std::vector<DataType> exact_types = find_exact_types(graph, rounds);
  for (const Node& node : graph.nodes)
    if (is_half_cast(node) && exact_types[node.inputs[0]] == target_of(node))
      rounds[node.outputs[0]] = false;

  passes::Rewriter::apply(
      graph, [&](passes::Rewriter& rewriter, const Node& node) -> std::optional<ValueId> {
        if (!is_half_cast(node)) return {};
        const ValueId x = node.inputs[0];
        if (!rounds[node.outputs[0]]) return x;
        HalfRounding rounding(rewriter, node);
        return target_of(node) == DataType::kFloat16 ? rounding.to_float16(x)
                                                     : rounding.to_bfloat16(x);
      });
}

}  // namespace tandem
