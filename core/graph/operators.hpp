// The table of core operators, where each is described once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"
#include "graph/shape_rules.hpp"
#include "graph/type_rules.hpp"

namespace tandem::graph {

class Decomposer;

/// Arithmetic operations for each element of the first output.
using Work = double (*)(const Node& node, const rules::Shapes& inputs);

template <int kOperations>
double fixed_work(const Node& /*node*/, const rules::Shapes& /*inputs*/) {
  return kOperations;
}

/// Adds other core operators that compute the node's outputs, and gives those in order. Which
/// operators it adds may depend on attributes and ranks, but not on sizes.
using Decomposition = std::vector<ValueId> (*)(Decomposer& parts, const Node& node);

/// The defaults describe a function of one float32 tensor.
struct Operator {
  std::size_t least_inputs = 1;
  std::size_t most_inputs = 1;
  /// Every attribute but the required one, with its default.
  Attributes defaults;
  const char* required_attribute = nullptr;
  /// These two check the node, and describe its first output.
  DataType (*type)(const Node&, const rules::Operands&) = rules::floats;
  Dims (*shape)(Node&, const rules::InputDims&) = rules::unary;
  /// The types and shapes of the outputs after the first, for a node that has been checked.
  std::vector<Value> (*further_outputs)(const Node&, const rules::Operands&) = nullptr;
  Work work = fixed_work<1>;
  Trait traits = Trait::kNone;
  /// Null for a primitive operator, which a device either runs or declines.
  Decomposition decomposition = nullptr;
  /// Set if only some nodes have the decomposition.
  bool (*can_decompose)(const Node&) = nullptr;
  /// The first ONNX opset that has it, where an exported file must ask for that.
  std::int64_t onnx_opset = 0;
};

using OperatorTable = std::map<std::string_view, Operator>;

/// Null for a custom operator.
const Operator* find_operator(const Node& node);
std::vector<std::string_view> core_operators();

/// Normalises the node's attributes, checks it, and gives its outputs' types and shapes.
std::vector<Value> infer_outputs(const Graph& graph, Node& node);

/// Arithmetic operations in one run; 0 for a custom operator.
double estimate_work(const Graph& graph, const Node& node);

/// Builds the table. Use find_operator to read it.
OperatorTable make_operator_table();

}  // namespace tandem::graph
