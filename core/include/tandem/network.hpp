// A neural network before it is given to any device.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <tandem/config.hpp>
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

struct LoadOptions {
  /// Fixes or limits named dimensions for good: a run with another size is an error. So is a name
  /// that the inputs lack.
  Dimensions dimensions{};
  /// Cuts off the layers before these tensors, which become the first inputs. Those of the file's
  /// inputs that are still needed follow them.
  std::vector<std::string> inputs{};
  /// Makes these tensors the outputs, and drops the layers that they do not need.
  std::vector<std::string> outputs{};
  /// Of a TFLite file: the function to run, whose inputs and outputs then have its names for them.
  std::string signature{};
};

/// One dimension of an input or output, as its file declares it.
struct Axis {
  std::int64_t size = -1;  ///< -1 if runs may differ in it.
  std::string name;        ///< May be empty.
};

/// An immutable handle. Weights stay in their files until a device needs them.
class TANDEM_API Network {
 public:
  /// Reads a model file. `shapes` fixes open dimensions for planning and loading; an open batch
  /// size is 1 without it. A model still runs on any other shapes that the file allows.
  static Network load(const std::filesystem::path& file, const InputShapes& shapes = {});
  static Network load(const std::filesystem::path& file, const InputShapes& shapes,
                      const LoadOptions& options);
  /// In the order that `load` would give them, for a program that learns shapes from its own files.
  static std::vector<std::string> input_names(const std::filesystem::path& file,
                                              const LoadOptions& options = {});

  /// Writes standard ONNX.
  void save(const std::filesystem::path& onnx_file) const;

  /// A dimension that is still open is -1.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// Unlike those two, these show as open what `shapes` only gave a first size.
  std::vector<Axis> input_axes(std::size_t index) const;
  std::vector<Axis> output_axes(std::size_t index) const;

  /// Whether a dimension has no size yet, or the value of an input or a plugin decides a shape.
  bool is_open() const { return !graph_; }
  /// The sizes at which a runtime plans it. Throws if the value of an input decides a shape.
  InputShapes typical_shapes() const;
  /// A copy with no open dimension, which takes only the shapes of these inputs and, where a value
  /// decides a shape, only that value. An input that is left out keeps its shape from `load`.
  Network fixed_for(const std::map<std::string, Tensor>& values) const;

 private:
  friend class Builder;
  friend struct Internals;
  Network(std::shared_ptr<const graph::Graph> graph, std::shared_ptr<const graph::Source> source);

  std::shared_ptr<const graph::Graph> graph_;    ///< Null while a dimension is open.
  std::shared_ptr<const graph::Source> source_;  ///< Null if there is only that graph.
};

}  // namespace tandem
