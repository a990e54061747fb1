// Moves Dequantize past the layers that only move or choose elements, which then work on integers.
#include <algorithm>

#include "base/elements.hpp"
#include "passes/quantise/quantised.hpp"

namespace tandem::passes {
namespace {

using graph::Ints;
using graph::Node;
using graph::ValueId;

/// Where an axis of the layer's input lies in its output, if it stays whole.
std::optional<std::int64_t> axis_after(const Rewriter& graph, const Node& node, std::int64_t axis) {
  if (node.is("Transpose")) {
    const auto& order = node.get<Ints>("perm");
    return std::ranges::find(order, axis) - order.begin();
  }
  const graph::Dims from = graph.dims(node.inputs[0]);
  const graph::Dims to = graph.dims(node.outputs[0]);
  const graph::Dim before = graph::Dims(from.begin(), from.begin() + axis).count();
  for (std::int64_t i = 0; i < std::ssize(to); ++i)
    if (surely_equal(to[i], from[axis]) &&
        surely_equal(graph::Dims(to.begin(), to.begin() + i).count(), before))
      return i;
  return {};
}

/// Weights and biases too, with a scale for each channel.
std::optional<ValueId> sink_rearranged(Rewriter& graph, const Node& node) {
  auto source = graph.producer(node.inputs[0], "Dequantize");
  if (!source) return {};
  if (source->get<Ints>("zero").size() > 1) {
    const auto axis = axis_after(graph, node, source->get<std::int64_t>("axis"));
    if (!axis) return {};
    source->attributes["axis"] = *axis;
  }
  const ValueId moved = graph.add(node, node.op, source->inputs, node.attributes);
  return graph.add(*source, source->op, {moved}, source->attributes);
}

std::optional<ValueId> sink_one(Rewriter& graph, const Node& node) {
  if (node.has(graph::Trait::kRearranges)) return sink_rearranged(graph, node);
  const auto first = dequantised(graph, node.inputs[0]);
  if (!first || !(node.has(graph::Trait::kSelectsFromFirst) || node.is("Concat"))) return {};
  Node moved = node;
  for (std::size_t i = 0; i < (node.is("Concat") ? node.inputs.size() : 1); ++i) {
    const auto input = dequantised(graph, node.inputs[i]);
    if (!input || input->grid != first->grid) return {};
    moved.inputs[i] = input->value;
  }
  if (node.is("Pad")) {
    const std::int64_t filler = first->grid.quantise(node.get<float>("value"));
    if (first->grid.dequantise(filler) != node.get<float>("value")) return {};
    moved.attributes["value"] = static_cast<float>(filler);
  }
  return graph.add(*graph.producer(node.inputs[0]), "Dequantize",
                   {graph.add(node, node.op, moved.inputs, moved.attributes)},
                   first->grid.dequantize_attributes());
}

}  // namespace

std::optional<Quantised> dequantised(const Rewriter& graph, ValueId value) {
  const auto node = graph.producer(value, "Dequantize");
  const auto grid = node ? graph::Grid::of(*node, graph.type(node->inputs[0])) : std::nullopt;
  if (!grid) return {};
  return Quantised{node->inputs[0], *grid};
}

void sink_dequantize(graph::Graph& graph) { Rewriter::apply(graph, sink_one); }

}  // namespace tandem::passes
