#include "formats/empty_tensors.hpp"

#include <algorithm>
#include <cmath>

namespace tandem {
namespace {

/// What a reduction gives for no elements. A cast to an integer saturates the infinities.
float identity_of(const graph::Node& reduction) {
  if (reduction.is("ReduceMean")) return NAN;
  if (reduction.is("ReduceMax")) return -INFINITY;
  if (reduction.is("ReduceMin")) return INFINITY;
  return reduction.is("ReduceProd") ? 1 : 0;
}

}  // namespace

bool touches_empty_tensor(const graph::Graph& graph, const graph::Node& node) {
  const auto is_empty = [&](graph::ValueId id) { return graph.values[id].is_empty(); };
  if (std::ranges::any_of(node.inputs, is_empty)) return true;
  if (node.is("Slice") || node.is("Expand"))
    return std::ranges::count(node.sample_of("shape"), 0) != 0;
  return node.is("TopK") && node.get<std::int64_t>("k") == 0;
}

std::optional<graph::ValueId> add_for_empty_tensor(LayerWriter& writer, const graph::Node& node,
                                                   const graph::Value& output) {
  if (output.is_empty()) return writer.empty(output.type, output.dims());
  const auto filled = [&](float number) {
    return writer.expand(writer.scalar(number, output.type), output.dims());
  };
  if (node.is("Concat")) {
    std::vector<graph::ValueId> parts = node.inputs;
    std::erase_if(parts, [&](graph::ValueId part) { return writer.is_empty(part); });
    return writer.add("Concat", parts, node.attributes);
  }
  if (node.is("Pad")) return filled(node.get<float>("value"));
  if (node.has(graph::Trait::kReduces)) return filled(identity_of(node));
  if (node.is("Gemm") && node.inputs.size() == 3)
    return writer.expand(writer.scale(node.inputs[2], node.get<float>("beta")), output.dims());
  const bool is_plain_sum =
      node.is("QMatMul") && node.inputs.size() == 2 && output.type == DataType::kInt32;
  if (node.is("Gemm") || node.is("MatMul") || is_plain_sum) return filled(0);
  return {};
}

}  // namespace tandem
