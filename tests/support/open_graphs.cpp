#include "support/open_graphs.hpp"

#include <algorithm>
#include <list>

#include "passes/passes.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

graph::Graph after_passes(graph::Graph graph) {
  passes::optimise(graph);
  return graph;
}

std::vector<Tensor> run_on_reference(graph::Graph graph, const std::vector<Tensor>& inputs) {
  static const Runtime runtime(on_devices({"reference"}));
  return runtime.load(Internals::network(std::move(graph))).run(inputs);
}

}  // namespace

std::vector<graph::GivenInput> given_for(const graph::Source& source,
                                         const std::vector<Tensor>& inputs) {
  std::vector<graph::GivenInput> given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    given.push_back({inputs[i].shape()});
    if (source.decides_a_shape[i]) given.back().value = inputs[i];
  }
  return given;
}

OpenGraph::OpenGraph(const graph::Source& source, const std::vector<Tensor>& sample)
    : graph_(after_passes(graph::build_open(source, given_for(source, sample)))),
      program_(graph_) {}

std::vector<Tensor> OpenGraph::run(const std::vector<Tensor>& inputs) const {
  const graph::Sizes sizes = program_.evaluate(inputs).value();
  graph::Graph fixed = graph::fixed_at(graph_, sizes);
  std::vector<Tensor> all = inputs;
  for (const graph::Port& port : std::span(graph_.inputs).subspan(inputs.size())) {
    const graph::Value& hidden = graph_.values[port.value];
    sizes.fill(hidden, all.emplace_back(hidden.type, sizes.shape_of(hidden)).bytes());
    fixed.values[port.value].generator.reset();
  }
  fixed.symbols.reset();
  return run_on_reference(std::move(fixed), all);
}

std::vector<Tensor> run_fixed(const graph::Source& source, const std::vector<Tensor>& inputs) {
  return run_on_reference(source.build(given_for(source, inputs)), inputs);
}

std::size_t count_variants(const graph::Source& source,
                           const std::vector<std::vector<Tensor>>& runs) {
  std::list<OpenGraph> variants;
  for (const std::vector<Tensor>& inputs : runs) {
    CAPTURE(inputs[0].shape());
    auto variant = std::ranges::find_if(variants, [&](auto& open) { return open.admits(inputs); });
    if (variant == variants.end()) variant = variants.emplace(variant, source, inputs);
    const std::vector<Tensor> actual = variant->run(inputs);
    const std::vector<Tensor> expected = run_fixed(source, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      REQUIRE(actual[i].shape() == expected[i].shape());
      if (std::ranges::equal(actual[i].bytes(), expected[i].bytes())) continue;
      REQUIRE(relative_error(actual[i], expected[i]) < 1e-5);
    }
  }
  return variants.size();
}

std::size_t count_variants_for(const graph::Source& source, const std::vector<Shape>& shapes) {
  std::vector<std::vector<Tensor>> runs;
  runs.reserve(shapes.size());
  for (const Shape& shape : shapes) runs.push_back({random_tensor(shape, runs.size())});
  return count_variants(source, runs);
}

std::vector<std::string> operators_of(const graph::Graph& graph) {
  std::vector<std::string> ops(graph.nodes.size());
  std::ranges::transform(graph.nodes, ops.begin(), &graph::Node::op);
  return ops;
}

}  // namespace tandem::test
