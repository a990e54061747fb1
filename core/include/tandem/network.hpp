// A neural network before it is given to any device.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <tandem/error.hpp>
#include <tandem/tensor.hpp>
#include <vector>

namespace tandem {

namespace graph {
class Graph;
struct Source;
}  // namespace graph

/// Shapes for a model's inputs, by name.
using InputShapes = std::map<std::string, Shape>;

/// An immutable handle. Weights stay in their files until a device needs them.
class TANDEM_API Network {
 public:
  /// Reads a model file. `shapes` fixes open dimensions for planning and loading; an open batch
  /// size is 1 without it. A model still runs on any other shapes that the file allows.
  static Network load(const std::filesystem::path& file, const InputShapes& shapes = {});

  /// Writes standard ONNX.
  void save(const std::filesystem::path& onnx_file) const;

  /// A dimension that is still open is -1.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

 private:
  friend class Builder;
  friend struct Internals;
  Network(std::shared_ptr<const graph::Graph> graph, std::shared_ptr<const graph::Source> source);

  std::shared_ptr<const graph::Graph> graph_;    ///< Null while a dimension is open.
  std::shared_ptr<const graph::Source> source_;  ///< Null if there is only that graph.
};

}  // namespace tandem
