// For passes that replace layers: the graph is written anew, node by node, and stays valid.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::passes {

class Rewriter {
 public:
  /// Gives a value to stand for the node's output, or nothing to keep the node. The node's inputs,
  /// and all that `producer` finds, are already those of the new graph.
  using Rule = std::function<std::optional<graph::ValueId>(Rewriter&, const graph::Node&)>;

  /// Tries the rule on each core layer that has one output, in order, and then drops what is no
  /// longer needed.
  static void apply(graph::Graph& graph, const Rule& rule);

  /// A rewrite that holds only for some sizes should decline: compare these with surely_equal.
  graph::Dims dims(graph::ValueId value) const { return graph_.values[value].dims(); }
  /// Pins what is open, so it is for weights.
  Shape shape(graph::ValueId value) const { return dims(value).pin(); }
  DataType type(graph::ValueId value) const { return graph_.values[value].type; }
  bool is_constant(graph::ValueId value) const { return graph_.values[value].constant.has_value(); }
  graph::Constant constant(graph::ValueId value) const {
    return graph_.values[value].constant.value();
  }
  /// The number in a float32 constant of one element.
  std::optional<float> scalar(graph::ValueId value) const;
  /// The core layer that computes `value`, if it has this operator; any if `op` is empty.
  std::optional<graph::Node> producer(graph::ValueId value, std::string_view op = {}) const;
  /// How many inputs of layers and outputs of the graph this value is.
  std::size_t reader_count(graph::ValueId value) const { return readers_[value]; }

  /// Adds a layer with the name and hints of `original`, whose pins it answers to. One that reads
  /// only constants gives a constant.
  graph::ValueId add(const graph::Node& original, std::string op,
                     std::vector<graph::ValueId> inputs, graph::Attributes attributes = {});
  /// Adds nothing if `value` has that shape.
  graph::ValueId reshape(const graph::Node& original, graph::ValueId value,
                         const graph::Dims& shape);
  graph::ValueId add_constant(const std::string& name, const graph::Constant& constant);
  /// Makes the layer added last answer to the pins of `part` too.
  void absorb(const graph::Node& part);

 private:
  explicit Rewriter(graph::Graph& graph);
  void note_values();
  void make_names_unique();

  graph::Graph& graph_;
  std::vector<graph::NodeId> producers_;
  std::vector<std::size_t> readers_;
};

}  // namespace tandem::passes
