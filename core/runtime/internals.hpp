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
  std::vector<std::string> layers;  ///< Fused into one step; none for a transfer or new layout.
  std::string method;
  double nanoseconds = 0;
  double work = 0;  ///< Arithmetic operations of those layers, done the plain way.
  /// On the steady clock. Within a partition, steps are taken to follow each other without gaps.
  double start_ns = 0;
};

struct Internals {
  static Network network(graph::Graph graph);
  /// Checks `shapes` against the source, and builds the graph for them if nothing stays open.
  static Network network(graph::Source source, const InputShapes& shapes);
  /// Throws, naming the input, while a dimension is open.
  static const graph::Graph& graph(const Network& network);
  static bool is_open(const Network& network) { return !network.graph_; }
  static const auto& source(const Network& network) { return network.source_; }

  /// The graph that `load` would place: after folding, with the precision hints on it.
  static graph::Graph optimise(const Runtime& runtime, const Network& network);
  static unsigned thread_count(const Runtime& runtime);

  /// One run, with partitions overlapping as usual. One whose plugin does not time its steps is a
  /// single step. `replica` counts the plan's own placement as 0. Safe from several threads.
  static std::vector<StepProfile> profile(const Model& model, std::span<const Tensor> inputs,
                                          std::span<Tensor> outputs, std::size_t replica = 0);
  /// Whether a run on these inputs should be over in a moment, judging by the last of its shapes.
  static bool is_quick(const Model& model, std::span<const Tensor> inputs);
  /// How many submitted requests the model takes before `submit` blocks.
  static std::size_t max_in_flight(const Model& model);

  static Model model(std::shared_ptr<Model::State> state);
  using ModelState = Model::State;
  using RuntimeState = Runtime::State;
};

}  // namespace tandem
