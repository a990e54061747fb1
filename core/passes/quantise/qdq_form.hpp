// Writing a float graph, or some of its layers, with a Quantize and a Dequantize on each tensor.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::passes {

bool has_weights_to_quantise(const graph::Graph& graph, const graph::Node& node);

/// What a tensor has held. It always includes 0.
struct ValueRange {
  /// Throws, with the name, if an element is not finite.
  void include(const Tensor& content, const std::string& name);

  float low = 0;
  float high = 0;
};

class QdqForm {
 public:
  /// The graph must outlive it. Layers with weights are quantised if they are chosen, and if the
  /// tensors that they read have ranges.
  explicit QdqForm(
      const graph::Graph& graph,
      const std::function<bool(const graph::Node&)>& is_chosen = [](const auto&) { return true; },
      const std::function<bool(const graph::Value&)>& has_a_range =
          [](const auto&) { return true; });

  /// Those whose ranges `write` needs.
  std::vector<graph::ValueId> rounded_values() const;
  /// The tensors between layers get `type`, and weights are int8 with a scale for each channel.
  graph::Graph write(const std::function<ValueRange(graph::ValueId)>& range_of,
                     DataType type) const;

 private:
  graph::ValueId grid_owner(graph::ValueId value) const;

  const graph::Graph& graph_;
  std::vector<bool> in_integers_;  ///< By layer.
  /// By value: another that must have the same grid, or itself. kNoValue if it needs none.
  std::vector<graph::ValueId> shares_grid_with_;
};

}  // namespace tandem::passes
