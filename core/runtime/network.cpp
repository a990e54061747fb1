#include <algorithm>
#include <set>
#include <tandem/network.hpp>

#include "base/fail.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

bool has_open_dimension(const Shape& shape) { return std::ranges::count(shape, graph::kOpen) != 0; }

void check_names(const InputShapes& shapes, const std::vector<TensorInfo>& inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  const std::set<std::string_view> known(names.begin(), names.end());
  for (const auto& [name, shape] : shapes) {
    if (known.contains(name)) continue;
    fail("a shape is given for '{}', but the inputs are: {}", name, join(names));
  }
}

Shape first_shape(const TensorInfo& input, const InputShapes& shapes) {
  Shape shape = input.shape;
  if (const auto given = shapes.find(input.name); given != shapes.end()) {
    if (!graph::fits(given->second, shape)) {
      fail("input '{}' is {} in the model, so it cannot be {}", input.name, to_string(shape),
           to_string(given->second));
    }
    return given->second;
  }
  if (!shape.empty() && shape[0] == graph::kOpen) shape[0] = 1;
  return shape;
}

}  // namespace

Network::Network(std::shared_ptr<const graph::Graph> graph,
                 std::shared_ptr<const graph::Source> source)
    : graph_(std::move(graph)), source_(std::move(source)) {}

std::vector<TensorInfo> Network::inputs() const {
  return graph_ ? graph_->describe(graph_->inputs) : source_->inputs;
}

std::vector<TensorInfo> Network::outputs() const {
  return graph_ ? graph_->describe(graph_->outputs) : source_->outputs;
}

Network Internals::network(graph::Graph graph) {
  return {std::make_shared<const graph::Graph>(std::move(graph)), nullptr};
}

Network Internals::network(graph::Source source, const InputShapes& shapes) {
  check_names(shapes, source.inputs);
  bool waits_for_a_run = std::ranges::count(source.decides_a_shape, true) != 0;
  bool varies = waits_for_a_run;
  std::vector<graph::GivenInput> given;
  for (const TensorInfo& input : source.inputs) {
    given.push_back({first_shape(input, shapes)});
    varies |= has_open_dimension(input.shape);
    waits_for_a_run |= has_open_dimension(given.back().shape);
  }
  return {waits_for_a_run ? nullptr : std::make_shared<const graph::Graph>(source.build(given)),
          varies ? std::make_shared<const graph::Source>(std::move(source)) : nullptr};
}

const graph::Graph& Internals::graph(const Network& network) {
  if (!network.graph_) reject_open_dimensions(*network.source_);
  return *network.graph_;
}

void reject_open_dimensions(const graph::Source& source) {
  std::vector<std::string> needs;
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    const TensorInfo& input = source.inputs[i];
    if (source.decides_a_shape[i]) {
      fail("the value of input '{}' decides a shape, so only a run can fix the graph", input.name);
    }
    if (has_open_dimension(input.shape)) needs.push_back(input.name + "=" + to_string(input.shape));
  }
  fail("the model has open dimensions; give them with --shape, or `shapes` in code: {}",
       join(needs));
}

}  // namespace tandem
