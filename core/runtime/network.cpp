#include <algorithm>
#include <tandem/network.hpp>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "passes/passes.hpp"
#include "placement/whole_layers.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

bool has_open_dimension(const Shape& shape) { return std::ranges::count(shape, graph::kOpen) != 0; }

bool varies(const graph::Source& source) {
  return source.stages || std::ranges::count(source.decides_a_shape, true) != 0 ||
         std::ranges::any_of(source.inputs, has_open_dimension, &TensorInfo::shape);
}

/// If the offered layers cannot be replaced they stay whole, since a plugin may yet take them.
/// Internals::for_devices reports the failure if none does.
graph::Graph build_without_devices(const graph::Source& source,
                                   const std::vector<graph::GivenInput>& given) {
  try {
    return source.build(given);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    try {
      if (!source.offered_layers.empty()) return source.build_keeping(given, source.offered_layers);
    } catch (const Error& error) {
      log_debug(error.what());
    }
    throw;
  }
}

/// The source of a graph that was built for `given`, which takes no other inputs.
graph::Source fixed_source(const std::shared_ptr<const graph::Source>& open,
                           const std::vector<graph::GivenInput>& given, const graph::Graph& graph) {
  return {.inputs = graph.describe(graph.inputs),
          .outputs = graph.describe(graph.outputs),
          .decides_a_shape = std::vector<bool>(given.size()),
          .build = [open, given](const auto&) { return open->build(given); },
          .offered_layers = open->offered_layers,
          .build_keeping = [open, given](
                               const auto&,
                               const auto& layers) { return open->build_keeping(given, layers); },
          .variables = open->variables,
          .with_variables = open->with_variables};
}

/// The offered layers that a device takes at these inputs' shapes.
std::set<std::string> claimed_layers(const graph::Source& source,
                                     std::vector<graph::GivenInput> given,
                                     Internals::RuntimeState& runtime) {
  // A fixed graph leaves no guards on the open one that is about to be built.
  for (graph::GivenInput& input : given) input.open_dims = {};
  graph::Graph whole;
  try {
    whole = source.build_keeping(given, source.offered_layers);
    passes::optimise(whole);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log_debug(fmt::format("no function or fused operator is offered whole: {}", error.what()));
    return {};
  }
  return placement::find_claimed(whole, source.offered_layers, runtime.config, runtime.registry);
}

/// A staged model may offer the layers that the host would run. It is one graph if plugins take all
/// of them. Otherwise each of its graphs offers its own layers.
Network staged_for_devices(const Network& network,
                           const std::shared_ptr<Internals::RuntimeState>& runtime) {
  const auto& staged = Internals::source(network);
  if ((staged->offered_layers.empty() && !staged->stages->offering) ||
      !placement::may_take_custom_operators(runtime->config, runtime->registry))
    return network;
  std::set<std::string> claimed;
  if (!staged->offered_layers.empty()) {
    std::vector<graph::GivenInput> sample;
    for (const Shape& shape : first_shapes(*staged, staged->given_shapes))
      sample.push_back({shape});
    graph::make_up_sizes(*staged, sample);
    claimed = claimed_layers(*staged, std::move(sample), *runtime);
  }
  graph::Source source = *staged;
  source.offered_layers.clear();
  const auto needs_no_host = [&](const graph::Stage& stage) {
    return stage.build || claimed.contains(stage.host.name);
  };
  if (!claimed.empty() && std::ranges::all_of(staged->stages->stages, needs_no_host)) {
    source.stages = nullptr;
    source.build = [staged, claimed](const auto& given) {
      return staged->build_keeping(given, claimed);
    };
  } else if (staged->stages->offering) {
    graph::set_stages(source,
                      staged->stages->offering([runtime](const auto& part, const auto& given) {
                        return part.build_keeping(given, claimed_layers(part, given, *runtime));
                      }));
  }
  return Internals::network(std::move(source), staged->given_shapes);
}

Network with_results_from_plugins(const graph::Source& waiting, Internals::RuntimeState& runtime) {
  if (!placement::may_take_custom_operators(runtime.config, runtime.registry))
    waiting.build({});  // It throws the list of the operators.
  graph::Source source = waiting.reopen(placement::result_rule(runtime.config, runtime.registry));
  limit_dimensions(source, waiting.ranges);
  source.inputs = waiting.inputs;
  return Internals::network(std::move(source), waiting.given_shapes);
}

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
  if (graph_) return graph_->describe(graph_->inputs);
  if (!source_->stages) return source_->inputs;
  const std::vector<TensorInfo> first = expected_inputs(*source_);
  return std::ranges::any_of(first, has_open_dimension, &TensorInfo::shape) ? source_->inputs
                                                                            : first;
}

std::vector<TensorInfo> Network::outputs() const {
  return graph_ ? graph_->describe(graph_->outputs) : source_->outputs;
}

std::vector<Axis> Network::input_axes(std::size_t index) const {
  if (!source_ || !varies(*source_)) return axes_of(port_at(inputs(), index, "input"));
  return axes_of(port_at(source_->inputs, index, "input"), source_->input_dimensions);
}

std::vector<Axis> Network::output_axes(std::size_t index) const {
  TensorInfo output = port_at(outputs(), index, "output");
  if (!source_ || !varies(*source_)) return axes_of(output);
  // A file need not declare an output's rank, which a built graph knows.
  const Shape& declared = source_->outputs[index].shape;
  output.shape =
      graph::fits(output.shape, declared) ? declared : Shape(output.shape.size(), graph::kOpen);
  return axes_of(output, source_->output_dimensions);
}

Network Network::fixed_for(const std::map<std::string, Tensor>& values) const {
  InputShapes shapes;
  for (const auto& [name, value] : values) shapes[name] = value.shape();
  if (!source_ || !varies(*source_)) {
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
  if (source_->stages || source_->reopen) {
    graph::Source source = *source_;
    for (std::size_t i = 0; i < fixed.size(); ++i) source.inputs[i].shape = fixed[i];
    return Internals::network(std::move(source), {});
  }
  const auto built = std::make_shared<const graph::Graph>(build_without_devices(*source_, given));
  if (source_->offered_layers.empty() && !source_->with_variables) return {built, nullptr};
  return {built, std::make_shared<const graph::Source>(fixed_source(source_, given, *built))};
}

Network Internals::with_dimensions(const Network& network, const Dimensions& dimensions) {
  if (!network.source_ || !varies(*network.source_)) return network;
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

Network Internals::for_devices(const Network& network, const Runtime& runtime) {
  const auto& offering = network.source_;
  if (offering && offering->reopen)
    return for_devices(with_results_from_plugins(*offering, *runtime.state_), runtime);
  if (is_staged(network)) return staged_for_devices(network, runtime.state_);
  if (!offering || offering->offered_layers.empty()) return network;
  const auto is_kept = [&](const graph::Node& node) {
    return !node.domain.empty() && offering->offered_layers.contains(node.name);
  };
  graph::Source source = *offering;
  source.offered_layers.clear();
  if (placement::may_take_custom_operators(runtime.state_->config, runtime.state_->registry)) {
    source.layer_names.insert(source.layer_names.end(), offering->offered_layers.begin(),
                              offering->offered_layers.end());
    source.build = [offering, state = runtime.state_](const auto& given) {
      const std::set<std::string> claimed = claimed_layers(*offering, given, *state);
      return claimed.empty() ? offering->build(given) : offering->build_keeping(given, claimed);
    };
  } else if (!network.graph_ || std::ranges::none_of(network.graph_->nodes, is_kept)) {
    return {network.graph_, varies(*offering) ? offering : nullptr};
  }
  return Internals::network(std::move(source), offering->given_shapes);
}

Network Internals::with_variables(const Network& network) {
  if (!network.source_ || !network.source_->with_variables) return network;
  graph::Source source = *network.source_->with_variables;
  std::ranges::copy(network.source_->inputs, source.inputs.begin());
  source.ranges = network.source_->ranges;
  return Internals::network(std::move(source), network.source_->given_shapes);
}

Network Internals::network(graph::Graph graph) {
  return {std::make_shared<const graph::Graph>(std::move(graph)), nullptr};
}

Network Internals::network(graph::Source source, const InputShapes& shapes) {
  check_shapes(source, shapes);
  source.given_shapes = shapes;
  if (source.reopen) return {nullptr, std::make_shared<const graph::Source>(std::move(source))};
  bool waits_for_a_run = source.stages || std::ranges::count(source.decides_a_shape, true) != 0;
  const bool needs_source =
      varies(source) || !source.offered_layers.empty() || source.with_variables;
  std::vector<graph::GivenInput> given;
  for (const Shape& shape : first_shapes(source, shapes)) {
    given.push_back({shape});
    waits_for_a_run |= has_open_dimension(shape);
  }
  return {waits_for_a_run
              ? nullptr
              : std::make_shared<const graph::Graph>(build_without_devices(source, given)),
          needs_source ? std::make_shared<const graph::Source>(std::move(source)) : nullptr};
}

const graph::Graph& Internals::graph(const Network& network) {
  if (is_staged(network)) network.source_->build({});  // Throws the reason.
  if (!network.graph_) reject_open_dimensions(*network.source_);
  return *network.graph_;
}

void reject_open_dimensions(const graph::Source& source) {
  if (source.reopen) source.build({});  // It throws the list of the operators.
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    if (source.decides_a_shape[i]) reject_missing_value(source.inputs[i]);
  }
  reject_open_shapes(source, first_shapes(source, source.given_shapes));
}

}  // namespace tandem
