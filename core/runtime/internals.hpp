// The way behind the public classes, for Tandem's own programs and tests.
#pragma once

#include <span>
#include <string>
#include <tandem/runtime.hpp>
#include <vector>

#include "graph/source.hpp"

namespace tandem {

struct StepProfile {
  std::string device;
  std::vector<std::string> layers;  ///< Fused into one step; none for a change of layout.
  std::string method;
  double nanoseconds = 0;
  double work = 0;  ///< Arithmetic operations of those layers, done the plain way.
};

struct Internals {
  static Network network(graph::Graph graph);
  /// Checks `shapes` against the source, and builds the graph for them if nothing stays open.
  static Network network(graph::Source source, const InputShapes& shapes);
  /// Throws, naming the input, while a dimension is open.
  static const graph::Graph& graph(const Network& network);

  /// The graph that `load` would place: after folding, with the precision hints on it.
  static graph::Graph optimise(const Runtime& runtime, const Network& network);
  static unsigned thread_count(const Runtime& runtime);

  /// One run, a partition at a time. One whose plugin does not time its steps is a single step.
  static std::vector<StepProfile> profile(const Model& model, std::span<const Tensor> inputs,
                                          std::span<Tensor> outputs);

  static Model model(std::shared_ptr<Model::State> state);
  using ModelState = Model::State;
};

}  // namespace tandem
