// A model file, which gives one graph for each set of input shapes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph {

/// Stands for a dimension that only the inputs of a run fix.
constexpr std::int64_t kOpen = -1;

/// What a graph is built for, for one input.
struct GivenInput {
  Shape shape;
  std::optional<Tensor> value;  ///< Only where it decides a shape.
};

/// For each input or output whose shape the file declares, its name for each dimension, or "".
using DimensionNames = std::map<std::string, std::vector<std::string>>;

struct Source {
  /// With kOpen in their shapes.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// For each input, whether its value decides a shape. The graph still lists such an input.
  std::vector<bool> decides_a_shape;
  /// Safe from several threads. Every graph that it gives shares the same Constants, so that
  /// devices pack them once.
  std::function<Graph(const std::vector<GivenInput>&)> build;
  DimensionNames input_dimensions;
  DimensionNames output_dimensions;
  /// As the file names them. A built graph has these, and may add steps called NAME/Operator.
  std::vector<std::string> layer_names;
};

/// Whether `shape` is `declared` with its open dimensions fixed.
bool fits(const Shape& shape, const Shape& declared);

}  // namespace tandem::graph
