// The way behind the public classes, for the rest of core and for tests.
#pragma once

#include <span>
#include <string>
#include <tandem/profile.hpp>
#include <tandem/runtime.hpp>
#include <vector>

#include "graph/source.hpp"

namespace tandem {

namespace execute {
struct StateLinks;
}

struct Internals {
  static Network network(graph::Graph graph);
  /// Checks `shapes` against the source, and builds the graph for them if nothing stays open.
  static Network network(graph::Source source, const InputShapes& shapes);
  /// Under those of a config's dimensions that it has, and that its own options left unlimited.
  static Network with_dimensions(const Network& network, const Dimensions& dimensions);
  /// With each of its source's offered layers settled: whole if one of the runtime's devices takes
  /// it, and otherwise replaced. It then has a source only if its shapes can change.
  static Network for_devices(const Network& network, const Runtime& runtime);
  /// The network that a runtime loads, in which any variables follow the inputs and the outputs.
  static Network with_variables(const Network& network);
  /// Throws, naming the input, while a dimension is open.
  static const graph::Graph& graph(const Network& network);
  static bool is_open(const Network& network) { return !network.graph_; }
  static bool is_staged(const Network& network) {
    return network.source_ && network.source_->stages;
  }
  static const auto& source(const Network& network) { return network.source_; }

  /// The graph that `load` would place: after folding, with the precision hints on it.
  static graph::Graph optimise(const Runtime& runtime, const Network& network);
  static Model load_without_max_error(const Runtime& runtime, const Network& network);
  static unsigned thread_count(const Runtime& runtime);

  /// One run, with partitions overlapping as usual. One whose plugin does not time its steps is a
  /// single step. `replica` counts the plan's own placement as 0. Safe from several threads.
  static std::vector<StepProfile> profile(const Model& model, std::span<const Tensor> inputs,
                                          std::span<Tensor> outputs, std::size_t replica = 0);

  /// The graphs that a staged model runs for these inputs, side by side in one fixed graph. The
  /// inputs are replaced by those that the graphs got, in a loop's first turn.
  static graph::Graph stages_side_by_side(const Model& model, std::vector<Tensor>& inputs);

  static Model model(std::shared_ptr<Model::State> state);
  using ModelState = Model::State;
  using RuntimeState = Runtime::State;
  static const ModelState& state(const Model& model) { return *model.state_; }
  /// As Model::run, but the model's variables follow the inputs and the results. A model with
  /// stages ignores the links.
  static std::vector<Tensor> run_with_variables(const Model& model, std::span<const Tensor> inputs,
                                                const std::stop_token& stop,
                                                execute::StateLinks* links = nullptr);
};

}  // namespace tandem
