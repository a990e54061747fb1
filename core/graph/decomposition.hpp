// Replacing a layer by the primitive operators that its decomposition adds.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph {

/// What a decomposition adds its parts with. They get the hints of the whole layer.
class Decomposer {
 public:
  Decomposer(Graph& graph, const Node& whole) : graph_(graph), whole_(whole) {}

  Dims dims(ValueId value) const { return graph_.values[value].dims(); }
  Constant constant(ValueId value) const { return graph_.values[value].constant.value(); }
  /// Whether this is a constant that holds one float32 zero.
  bool is_zero(ValueId value) const;

  /// `op` must be primitive.
  ValueId add(const std::string& op, std::vector<ValueId> inputs, Attributes attributes = {});
  ValueId add_constant(const Constant& constant);
  ValueId scalar(float number);
  /// Adds nothing if the value has that shape.
  ValueId reshape(ValueId value, const Dims& shape);

 private:
  Graph& graph_;
  const Node& whole_;
};

bool has_decomposition(const Node& node);

/// Replaces the marked nodes, and gives for each node of the result the node that it came from.
/// Values keep their ids. One part keeps the layer's name. The others are called NAME/Operator, and
/// answer to the layer's pins.
std::vector<NodeId> decompose(Graph& graph, const std::vector<bool>& marked);
/// The same for each node that has a decomposition.
std::vector<NodeId> decompose_all(Graph& graph);

}  // namespace tandem::graph
