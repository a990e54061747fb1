#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <tandem/quantize.hpp>
#include <tandem/verify.hpp>
#include <utility>

#include "base/fail.hpp"
#include "base/relative_error.hpp"
#include "runtime/internals.hpp"

namespace tandem {
namespace {

using graph::Graph;
using graph::NodeId;
using graph::ValueId;
using Values = std::map<ValueId, Tensor>;

/// Makes every layer's result an output.
Graph exposed(Graph graph) {
  graph.outputs.clear();
  for (const graph::Node& node : graph.nodes)
    for (const ValueId value : node.outputs) graph.add_output(graph.values[value].name, value);
  return graph;
}

Config without_planning(Config config) {
  config.goal = Goal::kListed;
  config.plan_file.reset();
  config.max_error = 0;
  config.samples.clear();
  return config;
}

double default_tolerance(const Config& config) {
  const auto tolerance_of = [](Precision precision) {
    return precision == Precision::kFloat32 ? 1e-4 : precision == Precision::kFloat16 ? 1e-2 : 5e-2;
  };
  double loosest = tolerance_of(config.precision);
  for (const LayerPrecision& some : config.layer_precisions)
    loosest = std::max(loosest, tolerance_of(some.precision));
  return loosest;
}

/// The graphs here are taken apart, which needs their shapes.
Network fixed_for_inputs(const Network& network, const std::vector<Tensor>& inputs) {
  const std::vector<TensorInfo> wanted = network.inputs();
  if (inputs.size() != wanted.size())
    fail("the model has {} input(s), but {} were given", wanted.size(), inputs.size());
  std::map<std::string, Tensor> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) values.emplace(wanted[i].name, inputs[i]);
  return network.fixed_for(values);
}

class Verifier {
 public:
  Verifier(const Network& network, const Config& config, const std::vector<Tensor>& inputs,
           const Plan& plan)
      : runtime_(without_planning(config)), graph_(Internals::optimise(Runtime(config), network)) {
    // The pieces keep the devices of the whole, which planning each anew would not.
    std::multimap<std::string, std::string> devices;
    for (const Plan::Layer& layer : plan.layers) devices.emplace(layer.name, layer.device);
    for (graph::Node& node : graph_.nodes) {
      if (devices.contains(node.name))
        node.device_hint = devices.extract(devices.lower_bound(node.name)).mapped();
    }
    for (std::size_t index = 0; graph::Port & port : graph_.inputs) {
      port.type = graph_.values[port.value].type;
      expected_.emplace(port.value, inputs.at(index++).converted(port.type));
    }
    run_reference(without_planning(config));
  }

  std::vector<Verdict::Layer> each_layer() const {
    Graph apart = exposed(graph_);
    std::vector<Tensor> inputs = tensors(graph_.inputs);
    std::map<ValueId, ValueId> stand_ins;
    for (const graph::Port& result : apart.outputs) {
      const graph::Value& value = graph_.values[result.value];
      stand_ins[result.value] = apart.add_input("reference " + value.name, value.type, value.shape);
      inputs.push_back(expected_.at(result.value));
    }
    for (graph::Node& node : apart.nodes)
      for (ValueId& input : node.inputs)
        if (stand_ins.contains(input)) input = stand_ins[input];

    const Model model = runtime_.load(Internals::network(std::move(apart)));
    const std::vector<Tensor> results = model.run(inputs);
    std::map<std::string, std::string> devices;
    for (const Plan::Layer& layer : model.plan().layers) devices[layer.name] = layer.device;

    const std::vector<Tensor> in_sequence =
        runtime_.load(Internals::network(exposed(graph_))).run(tensors(graph_.inputs));
    std::vector<Verdict::Layer> layers;
    for (std::size_t index = 0; const graph::Node& node : graph_.nodes) {
      Verdict::Layer& layer =
          layers.emplace_back(Verdict::Layer{node.name, node.op, devices[node.name]});
      for (const ValueId value : node.outputs) {
        layer.error = std::max(layer.error, relative_l2_error(results[index], expected_.at(value)));
        layer.accumulated = std::max(layer.accumulated,
                                     relative_l2_error(in_sequence[index++], expected_.at(value)));
      }
    }
    return layers;
  }

  /// Runs the first layers together, and compares what they hand on to the rest.
  double error_of_first(std::size_t count) const {
    const graph::Uses uses(graph_);
    std::vector<NodeId> nodes(count);
    std::iota(nodes.begin(), nodes.end(), 0);
    std::vector<ValueId> inputs, outputs;
    inputs.reserve(graph_.inputs.size());
    for (const graph::Port& port : graph_.inputs) inputs.push_back(port.value);
    for (const NodeId node : nodes)
      for (const ValueId value : graph_.nodes[node].outputs)
        if (uses.is_output[value] ||
            std::ranges::any_of(uses.readers[value], [&](NodeId later) { return later >= count; }))
          outputs.push_back(value);

    Graph first = graph::extract(graph_, nodes, inputs, outputs);
    // A pin on a layer that is left out is not a mistake.
    first.removed_layers = graph_.removed_layers;
    for (const graph::Node& node : std::span(graph_.nodes).subspan(count)) {
      first.removed_layers.push_back(node.name);
      std::ranges::copy(node.merged_names, std::back_inserter(first.removed_layers));
    }
    const std::vector<Tensor> results =
        runtime_.load(Internals::network(std::move(first))).run(tensors(graph_.inputs));
    double error = 0;
    for (std::size_t index = 0; index < outputs.size(); ++index)
      error = std::max(error, relative_l2_error(results[index], expected_.at(outputs[index])));
    return error;
  }

  /// An open model takes a way of its own through the passes and the plugins.
  double error_of_whole(const Model& model, const std::vector<Tensor>& inputs) const {
    double error = 0;
    for (std::size_t index = 0; const Tensor& result : model.run(inputs)) {
      const auto expected = expected_.find(graph_.outputs[index++].value);
      if (expected == expected_.end()) continue;
      if (result.shape() != expected->second.shape())
        return std::numeric_limits<double>::infinity();
      error = std::max(error, relative_l2_error(result, expected->second.converted(result.type())));
    }
    return error;
  }

 private:
  void run_reference(Config config) {
    config.devices = {"reference"};
    config.pins.clear();
    config.precision = Precision::kFloat32;
    config.layer_precisions.clear();
    Graph all = exposed(graph_);
    for (graph::Node& node : all.nodes) {
      node.device_hint.clear();
      node.hints.clear();
    }
    const std::vector<Tensor> results = in_context("cannot run the reference", [&] {
      return Runtime(config).load(Internals::network(all)).run(tensors(graph_.inputs));
    });
    for (std::size_t index = 0; index < results.size(); ++index)
      expected_.emplace(all.outputs[index].value, results[index]);
  }

  std::vector<Tensor> tensors(const std::vector<graph::Port>& ports) const {
    std::vector<Tensor> found;
    found.reserve(ports.size());
    for (const graph::Port& port : ports) found.push_back(expected_.at(port.value));
    return found;
  }

  Runtime runtime_;
  Graph graph_;
  Values expected_;
};

Verifier verifier_for(const Network& network, const Config& config, std::vector<Tensor> inputs) {
  const Network fixed =
      fixed_for_inputs(Internals::with_dimensions(network, config.dimensions), inputs);
  if (!Internals::is_staged(fixed) ||
      !Internals::is_staged(Internals::for_devices(fixed, Runtime(config))))
    return {fixed, config, inputs, Runtime(config).plan(fixed)};
  const Model model = Runtime(config).load(fixed);
  const Network stages = Internals::network(Internals::stages_side_by_side(model, inputs));
  return {stages, config, inputs, model.plan()};
}

}  // namespace

Verdict verify(const Network& network, const Config& config, const std::vector<Tensor>& inputs,
               std::optional<double> tolerance) {
  if (config.max_error != 0)
    fail("verifying takes no max_error; the plan gives the error that it leads to");
  const double limit = tolerance.value_or(default_tolerance(config));
  if (!(limit >= 0)) fail("`tolerance` must be 0 or more");
  const Verifier verifier = verifier_for(network, config, inputs);
  Verdict verdict{.layers = verifier.each_layer(), .tolerance = limit};
  if (verdict.layers.empty()) return verdict;
  verdict.model_error = verifier.error_of_first(verdict.layers.size());
  // Between stages, the least difference may rightly select other elements.
  if (Internals::source(network) && !Internals::is_staged(network)) {
    verdict.model_error = std::max(verdict.model_error,
                                   verifier.error_of_whole(Runtime(config).load(network), inputs));
  }

  const auto wrong = std::ranges::find_if(
      verdict.layers, [&](const Verdict::Layer& layer) { return layer.error > limit; });
  if (wrong != verdict.layers.end()) {
    verdict.first_difference = *wrong;
    verdict.differs_by_itself = true;
  } else if (verdict.model_error > limit) {
    std::size_t passing = 0;
    std::size_t failing = verdict.layers.size();
    double failing_error = verdict.model_error;
    while (failing - passing > 1) {
      const std::size_t middle = std::midpoint(passing, failing);
      const double error = verifier.error_of_first(middle);
      (error > limit ? failing : passing) = middle;
      if (error > limit) failing_error = error;
    }
    verdict.first_difference = verdict.layers[failing - 1];
    verdict.first_difference->error = failing_error;
  }
  return verdict;
}

std::vector<TensorError> quantization_errors(const Network& quantized, const Network& original,
                                             const Config& config,
                                             const std::vector<Tensor>& inputs) {
  const Runtime runtime(without_planning(config));
  Graph floats = Internals::optimise(runtime, fixed_for_inputs(original, inputs));
  std::map<std::string, ValueId> by_name;
  for (const graph::Port& port : std::exchange(floats.outputs, {}))
    by_name.emplace(port.name, port.value);
  for (ValueId value = 0; value < floats.values.size(); ++value) {
    if (!floats.values[value].constant) by_name.emplace(floats.values[value].name, value);
  }

  Graph bytes = Internals::graph(fixed_for_inputs(quantized, inputs));
  const std::vector<graph::Port> results = std::exchange(bytes.outputs, {});
  const auto watch = [&](const std::string& name, ValueId value) {
    const auto twin = by_name.extract(name);
    if (!twin || floats.values[twin.mapped()].shape != bytes.values[value].shape) return;
    bytes.add_output(name, value);
    floats.add_output(name, twin.mapped());
  };
  const graph::Uses uses(bytes);
  for (const graph::Node& node : bytes.nodes) {
    const NodeId rounding = node.is("Dequantize") ? uses.producer[node.inputs[0]] : graph::kNoNode;
    if (rounding != graph::kNoNode && bytes.nodes[rounding].is("Quantize"))
      watch(bytes.values[bytes.nodes[rounding].inputs[0]].name, node.outputs[0]);
  }
  for (const graph::Port& port : results) watch(port.name, port.value);
  if (bytes.outputs.empty()) fail("the two models have no tensor of the same name and shape");

  const std::vector<Tensor> rounded = runtime.load(Internals::network(bytes)).run(inputs);
  const std::vector<Tensor> exact = runtime.load(Internals::network(floats)).run(inputs);
  std::vector<TensorError> losses(exact.size());
  for (std::size_t i = 0; i < exact.size(); ++i)
    losses[i] = {bytes.outputs[i].name, relative_l2_error(rounded[i], exact[i])};
  return losses;
}

}  // namespace tandem
