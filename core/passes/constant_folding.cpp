// Layers that read only constants are computed by the reference plugin, ahead of any run.
#include <fmt/format.h>

#include <algorithm>

#include "backends/reference.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "passes/passes.hpp"

namespace tandem::passes {
namespace {

using graph::Constant;
using graph::Graph;

void evaluate(const Graph& layer, std::span<std::byte> result) {
  in_context(fmt::format("layer '{}'", layer.nodes[0].name),
             [&] { backends::evaluate_on_reference(layer, {result.data()}); });
}

std::string recipe_of(const graph::Node& node, const Constant& input) {
  std::string recipe = fmt::format("{} {} {}", backends::reference_build(), node.op, input.id());
  for (const auto& [name, attribute] : node.attributes) {
    recipe += " " + name + "=";
    graph::visit_sample(
        [&]<class T>(const T& value) {
          if constexpr (std::is_arithmetic_v<T>) {
            recipe += fmt::to_string(value);
          } else {
            recipe += fmt::to_string(fmt::join(value, ","));
          }
        },
        attribute);
  }
  return recipe;
}

bool fold_any_node(Graph& graph, graph::NodeId id) {
  const graph::Node& node = graph.nodes[id];
  const auto is_constant = [&](graph::ValueId v) { return graph.values[v].constant.has_value(); };
  if (!node.domain.empty() || node.outputs.size() != 1) return false;
  if (const auto& generator = graph.values[node.inputs[0]].generator;
      generator && node.is("Reshape") && !generator->lists_elements) {
    graph.values[node.outputs[0]].generator = generator;
    return true;
  }
  if (graph.values[node.outputs[0]].is_open() || node.has_open_attribute()) return false;
  if (!std::ranges::all_of(node.inputs, is_constant)) return fold_sizes(graph, id);
  graph::Value& output = graph.values[node.outputs[0]];
  const Constant& first = *graph.values[node.inputs[0]].constant;
  if (node.is("Reshape")) {
    output.constant = first.reshaped(output.shape);
    return true;
  }

  // A few bytes of a file can describe a huge tensor. Such a layer is left to a device.
  constexpr std::size_t kMostBytes = std::size_t{1} << 30;
  const Graph layer = graph::extract(graph, {id}, {}, node.outputs);
  std::size_t bytes = 0;
  for (const graph::Value& value : layer.values) bytes += value.bytes();
  // A rearranged weight is made when a device reads it, so that no second copy stays in memory.
  // With several inputs, shared ones could be made exponentially often.
  constexpr std::size_t kWeightBytes = 1 << 16;
  if (node.inputs.size() == 1 && output.bytes() >= kWeightBytes) {
    output.constant = Constant::derived(
        output.type, output.shape, recipe_of(node, first),
        [layer](std::span<std::byte> result) { evaluate(layer, result); }, &first);
  } else if (bytes > kMostBytes) {
    return false;
  } else {
    Tensor result(output.type, output.shape);
    evaluate(layer, result.bytes());
    output.constant = Constant::derived(result);
  }
  if (node.has(graph::Trait::kSelectsFromFirst) && !node.is("Pad"))
    output.constant->inherit_stored_type(first);
  return true;
}

}  // namespace

bool fold_node(Graph& graph, graph::NodeId id) {
  const graph::Node& node = graph.nodes[id];
  if (node.is("BlockGather")) return false;
  if (node.is("Dequantize") && element_count(graph.values[node.inputs[0]].shape) > 1) return false;
  return fold_any_node(graph, id);
}

void fold_constants(Graph& graph) {
  for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) fold_any_node(graph, id);
  remove_dead_code(graph);
}

}  // namespace tandem::passes
