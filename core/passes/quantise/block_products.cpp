// Keeps weights packed where a file dequantises all their blocks for a product or a Gather.
#include <algorithm>

#include "graph/block_operators.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tandem::passes {
namespace {

using graph::Node;
using graph::ValueId;

/// The BlockGather of all rows in order, of which `matrix` is the result or else its transpose.
std::optional<Node> find_whole_table(const Rewriter& rewriter, ValueId matrix, bool is_transposed) {
  while (const auto transpose = rewriter.producer(matrix, "Transpose")) {
    if (transpose->get<graph::Ints>("perm") != graph::Ints{1, 0}) return {};
    matrix = transpose->inputs[0];
    is_transposed = !is_transposed;
  }
  auto gather = rewriter.producer(matrix, "BlockGather");
  if (!gather || is_transposed || !rewriter.is_constant(gather->inputs[0])) return {};
  const Tensor rows = rewriter.constant(gather->inputs[0]).converted(DataType::kInt64).read();
  std::int64_t next = 0;
  if (rows.shape() != Shape{rewriter.shape(gather->inputs[graph::kBlockWeights])[0]} ||
      !std::ranges::all_of(rows.values<std::int64_t>(), [&](auto row) { return row == next++; }))
    return {};
  return gather;
}

ValueId multiply_by_table(Rewriter& rewriter, const Node& node, ValueId x, Node table) {
  table.inputs[graph::kBlockOperand] = x;
  table.attributes.erase("width");
  const ValueId y = rewriter.add(node, "BlockMatMul", table.inputs, table.attributes);
  rewriter.absorb(table);
  return y;
}

ValueId block_gemm(Rewriter& rewriter, const Node& node, const Node& table) {
  const auto times = [&](ValueId value, float factor) {
    if (factor == 1) return value;
    Tensor content(DataType::kFloat32, {});
    content.values<float>()[0] = factor;
    const ValueId number =
        rewriter.add_constant(node.name + "/constant", graph::Constant::derived(content));
    return rewriter.add(node, "Mul", {value, number});
  };
  ValueId x = node.inputs[0];
  if (node.get<std::int64_t>("transA") != 0)
    x = rewriter.add(node, "Transpose", {x}, {{"perm", graph::Ints{1, 0}}});
  const ValueId y = times(multiply_by_table(rewriter, node, x, table), node.get<float>("alpha"));
  const float beta = node.get<float>("beta");
  if (node.inputs.size() < 3 || beta == 0) return y;
  return rewriter.add(node, "Add", {y, times(node.inputs[2], beta)});
}

std::optional<ValueId> read_blocks_directly(Rewriter& rewriter, const Node& node) {
  if (node.is("Gather") && node.get<std::int64_t>("axis") == 0) {
    auto table = find_whole_table(rewriter, node.inputs[0], false);
    if (!table) return {};
    table->inputs[graph::kBlockOperand] = node.inputs[1];
    const ValueId rows = rewriter.add(node, "BlockGather", table->inputs, table->attributes);
    rewriter.absorb(*table);
    return rows;
  }
  if ((!node.is("MatMul") && !node.is("Gemm")) || rewriter.is_constant(node.inputs[0])) return {};
  const auto table = find_whole_table(rewriter, node.inputs[1],
                                      node.is("MatMul") || node.get<std::int64_t>("transB") == 0);
  if (!table) return {};
  return node.is("Gemm") ? block_gemm(rewriter, node, *table)
                         : multiply_by_table(rewriter, node, node.inputs[0], *table);
}

}  // namespace

void keep_blocks_packed(graph::Graph& graph) {
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is("BlockGather"); }))
    Rewriter::apply(graph, read_blocks_directly);
}

}  // namespace tandem::passes
