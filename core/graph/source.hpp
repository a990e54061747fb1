// A model file, which gives a graph for one set of input shapes, or an open graph for many.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tandem/config.hpp>
#include <vector>

#include "graph/custom_results.hpp"
#include "graph/graph.hpp"
#include "graph/symbols.hpp"

namespace tandem::graph {

/// What a graph is built for, for one input.
struct GivenInput {
  Shape shape;
  std::optional<Tensor> value;  ///< Only where it decides a shape.
  Dims open_dims;               ///< Set by build_open, which makes `shape` their sample.
  /// For each element of a short `value`, whether build_open makes it a symbol. It may be empty.
  std::vector<bool> open_elements;
  Dims elements;  ///< Set by build_open if it did.

  Dims dims() const { return open_dims.empty() ? shape : open_dims; }
};

/// For each input or output whose shape the file declares, its name for each dimension, or "".
using DimensionNames = std::map<std::string, std::vector<std::string>>;

struct Procedure;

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
  /// The user's limits on named dimensions. Those of one size are also written into the shapes.
  Dimensions ranges;
  /// The user's first shapes, by input. They may have kOpen, and runs may bring others.
  std::map<std::string, Shape> given_shapes;
  /// Set if only plugins can tell the results of some custom operators. `build` then names those in
  /// an error, and this gives the source that asks the rule about them.
  std::function<Source(const ResultRule&)> reopen;
  /// Layers of other domains that `build` replaces by core operators, though a plugin may take
  /// them.
  std::set<std::string> offered_layers;
  /// Like `build`, but the given ones of those layers stay custom operators.
  std::function<Graph(const std::vector<GivenInput>&, const std::set<std::string>&)> build_keeping;
  /// Set if no one graph can hold the model. `build` then throws the reason. See stages.hpp.
  std::shared_ptr<const Procedure> stages;
  /// Set if the model has stages only because these inputs choose among its branches. Given their
  /// values, this builds the chosen branches as one graph.
  std::vector<bool> chooses_a_branch;
  std::function<Graph(const std::vector<GivenInput>&)> build_chosen;
  /// What the file's variables hold at first. They are constants in this source's graphs, which are
  /// those of a first run. In `with_variables` they follow the inputs and the outputs instead.
  std::vector<Constant> variables;
  std::shared_ptr<const Source> with_variables;
};

/// What layers read for an input that has a value: its open elements, or else a constant.
ValueId add_content(Graph& graph, const std::string& name, const GivenInput& input);

/// Whether `shape` is `declared` with its open dimensions fixed.
bool fits(const Shape& shape, const Shape& declared);

/// Gives a usual size to each kOpen in the shapes.
void make_up_sizes(const Source& source, std::vector<GivenInput>& inputs);

/// A graph in which each open axis of an input is a symbol. It holds for the sample, and for all
/// other sizes that pass its guards.
Graph build_open(const Source& source, std::vector<GivenInput> sample);
/// Makes up a size for each kOpen in `wishes`, and looks for others if the model rejects those.
Graph build_open_near(const Source& source, std::vector<GivenInput> wishes);
/// The same for a sample that is all made up, so that any open size or element may move.
Graph build_open_from(const Source& source, std::vector<GivenInput> sample);

}  // namespace tandem::graph
