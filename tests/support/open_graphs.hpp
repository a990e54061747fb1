// Checks an open graph against graphs that are built for fixed shapes.
#pragma once

#include <string>
#include <vector>

#include "graph/sizes.hpp"

namespace tandem::test {

/// A graph after the passes, for the shapes of `sample` and all others that it admits.
class OpenGraph {
 public:
  OpenGraph(const graph::Source& source, const std::vector<Tensor>& sample);

  bool admits(const std::vector<Tensor>& inputs) const {
    return program_.evaluate(inputs).has_value();
  }
  /// On `reference`, with the hidden inputs filled.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  const graph::Graph& graph() const { return graph_; }

 private:
  graph::Graph graph_;
  graph::SizeProgram program_;
};

std::vector<graph::GivenInput> given_for(const graph::Source& source,
                                         const std::vector<Tensor>& inputs);
/// On `reference`, with a graph that is built for these inputs alone.
std::vector<Tensor> run_fixed(const graph::Source& source, const std::vector<Tensor>& inputs);
/// Requires the two kinds of graph to agree on each set of inputs, and gives the number of open
/// graphs that this took.
std::size_t count_variants(const graph::Source& source,
                           const std::vector<std::vector<Tensor>>& runs);
/// For a source with one float32 input.
std::size_t count_variants_for(const graph::Source& source, const std::vector<Shape>& shapes);

std::vector<std::string> operators_of(const graph::Graph& graph);

}  // namespace tandem::test
