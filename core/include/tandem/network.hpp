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
}

/// Shapes for a model's inputs, by name.
using InputShapes = std::map<std::string, Shape>;

/// An immutable handle. Weights stay in their files until a device needs them.
class TANDEM_API Network {
 public:
  /// Reads an ONNX file. An open batch size is 1 unless `shapes` gives it; any other open dimension
  /// must be given.
  static Network load(const std::filesystem::path& file, const InputShapes& shapes = {});

  /// Writes standard ONNX.
  void save(const std::filesystem::path& onnx_file) const;

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

 private:
  friend struct Internals;
  explicit Network(std::shared_ptr<const graph::Graph> graph);

  std::shared_ptr<const graph::Graph> graph_;
};

}  // namespace tandem
