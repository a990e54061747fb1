#include <algorithm>
#include <tandem/network.hpp>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

bool has_open_dimension(const Shape& shape) { return std::ranges::count(shape, graph::kOpen) != 0; }

std::vector<Axis> axes_of(const TensorInfo& port, const graph::DimensionNames& names = {}) {
  std::vector<Axis> axes;
  for (const std::string& name : axis_names(names, port))
    axes.push_back({port.shape[axes.size()], name});
  return axes;
}

const TensorInfo& port_at(const std::vector<TensorInfo>& ports, std::size_t index,
                          std::string_view role) {
  if (index >= ports.size())
    fail("the model has {} {}(s), so none has the index {}", ports.size(), role, index);
  return ports[index];
}

[[noreturn]] void reject_missing_value(const TensorInfo& input) {
  fail("the value of input '{}' decides a shape, so only a run or `values` can fix the graph",
       input.name);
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

std::vector<Axis> Network::input_axes(std::size_t index) const {
  if (!source_) return axes_of(port_at(inputs(), index, "input"));
  return axes_of(port_at(source_->inputs, index, "input"), source_->input_dimensions);
}

std::vector<Axis> Network::output_axes(std::size_t index) const {
  TensorInfo output = port_at(outputs(), index, "output");
  if (!source_) return axes_of(output);
  // A file need not declare an output's rank, which a built graph knows.
  const Shape& declared = source_->outputs[index].shape;
  output.shape =
      graph::fits(output.shape, declared) ? declared : Shape(output.shape.size(), graph::kOpen);
  return axes_of(output, source_->output_dimensions);
}

Network Network::fixed_for(const std::map<std::string, Tensor>& values) const {
  InputShapes shapes;
  for (const auto& [name, value] : values) shapes[name] = value.shape();
  if (!source_) {
    check_shapes({.inputs = inputs()}, shapes);
    return *this;
  }
  check_shapes(*source_, shapes);
  for (const auto& [name, shape] : source_->given_shapes) shapes.emplace(name, shape);
  std::vector<Shape> fixed = first_shapes(*source_, shapes);
  std::vector<graph::GivenInput> given;
  for (std::size_t i = 0; i < fixed.size(); ++i) {
    if (!fixed[i].empty() && fixed[i][0] == graph::kOpen) fixed[i][0] = 1;
    given.push_back({fixed[i]});
    if (!source_->decides_a_shape[i]) continue;
    const TensorInfo& input = source_->inputs[i];
    if (!values.contains(input.name)) reject_missing_value(input);
    given.back().value = values.at(input.name).converted(input.type);
  }
  if (std::ranges::any_of(fixed, has_open_dimension)) reject_open_shapes(*source_, fixed);
  return Internals::network(source_->build(given));
}

Network Internals::with_dimensions(const Network& network, const Dimensions& dimensions) {
  if (!network.source_) return network;
  Dimensions further;
  for (const auto& [name, range] : dimensions) {
    if (network.source_->ranges.contains(name)) continue;
    if (has_dimension(*network.source_, name)) {
      further.emplace(name, range);
    } else {
      log_warning(fmt::format("the config has a dimension '{}', which this model lacks", name));
    }
  }
  if (further.empty()) return network;
  graph::Source source = *network.source_;
  limit_dimensions(source, further);
  return Internals::network(std::move(source), network.source_->given_shapes);
}

Network Internals::network(graph::Graph graph) {
  return {std::make_shared<const graph::Graph>(std::move(graph)), nullptr};
}

Network Internals::network(graph::Source source, const InputShapes& shapes) {
  check_shapes(source, shapes);
  source.given_shapes = shapes;
  bool waits_for_a_run = std::ranges::count(source.decides_a_shape, true) != 0;
  const bool varies =
      waits_for_a_run || std::ranges::any_of(source.inputs, has_open_dimension, &TensorInfo::shape);
  std::vector<graph::GivenInput> given;
  for (const Shape& shape : first_shapes(source, shapes)) {
    given.push_back({shape});
    waits_for_a_run |= has_open_dimension(shape);
  }
  return {waits_for_a_run ? nullptr : std::make_shared<const graph::Graph>(source.build(given)),
          varies ? std::make_shared<const graph::Source>(std::move(source)) : nullptr};
}

const graph::Graph& Internals::graph(const Network& network) {
  if (!network.graph_) reject_open_dimensions(*network.source_);
  return *network.graph_;
}

void reject_open_dimensions(const graph::Source& source) {
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    if (source.decides_a_shape[i]) reject_missing_value(source.inputs[i]);
  }
  reject_open_shapes(source, first_shapes(source, source.given_shapes));
}

}  // namespace tandem
