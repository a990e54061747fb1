#include <tandem/runtime.hpp>

#include "base/cancellation.hpp"
#include "base/fail.hpp"
#include "graph/patterns.hpp"
#include "isolation/isolate.hpp"
#include "passes/passes.hpp"
#include "passes/precision.hpp"
#include "runtime/early_checks.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

void hint_precision(graph::Node& node, Precision precision) {
  node.hints.erase("precision");
  if (precision == Precision::kFloat32) return;
  node.hints["precision"] = precision == Precision::kFloat16 ? "f16" : "bf16";
}

}  // namespace

Runtime::State::State(Config given)
    : config(std::move(given)),
      registry(config, std::make_shared<backends::ThreadPool>(config.threads), isolation::isolate) {
  if (!(config.planning_seconds >= 0)) fail("planning_seconds must be 0 or more");
  for (const std::string& name : config.devices) registry.find(name);
}

graph::Graph Runtime::State::optimise(graph::Graph graph) {
  process.require_same_process();
  throw_if_cancelled();
  passes::optimise(graph);
  // An importer marks the steps that only float32 can compute, whatever the settings ask for.
  std::vector<graph::Node*> exact;
  for (graph::Node& node : graph.nodes) {
    const auto hint = node.hints.find("precision");
    if (hint != node.hints.end() && hint->second == "f32") exact.push_back(&node);
  }
  for (graph::Node& node : graph.nodes) hint_precision(node, config.precision);
  passes::exempt_fragile_layers(graph, config.precision);
  for (const LayerPrecision& rule : config.layer_precisions) {
    const std::string context = placement::title_of(rule);
    for (const graph::NodeId id : graph::match_layers(graph, rule.pattern, context, true)) {
      hint_precision(graph.nodes[id], rule.precision);
    }
  }
  for (graph::Node* node : exact) hint_precision(*node, Precision::kFloat32);
  return graph;
}

Runtime::Runtime(const Config& config) : state_(abandon_at_exit(std::make_shared<State>(config))) {}

std::vector<PluginInfo> Runtime::plugins() const {
  state_->process.require_same_process();
  return state_->registry.describe();
}

Plan Runtime::plan(const Network& network) const {
  const graph::Graph graph = Internals::optimise(*this, network);
  const Compiler compiler(state_);
  return placement::again_after_refusals([&] {
    return placement::decide(graph, state_->config, compiler.saved_plan(), state_->registry).plan;
  });
}

Model Runtime::load(const Network& network) const {
  const auto model = std::make_shared<Internals::ModelState>();
  model->runtime = state_;
  model->compiler = std::make_shared<Compiler>(state_);
  model->inputs = network.inputs();
  model->outputs = network.outputs();
  model->source = Internals::source(network);
  if (Internals::is_open(network)) {
    state_->process.require_same_process();
    check_settings(*model->source, state_->config, model->compiler->saved_plan(), state_->registry);
  } else {
    model->first = model->compile(Internals::graph(network));
  }
  return Internals::model(model);
}

Model Runtime::load(const std::filesystem::path& file, const InputShapes& shapes) const {
  return load(Network::load(file, shapes));
}

graph::Graph Internals::optimise(const Runtime& runtime, const Network& network) {
  return runtime.state_->optimise(graph(network));
}

unsigned Internals::thread_count(const Runtime& runtime) {
  return runtime.state_->registry.threads()->thread_count();
}

}  // namespace tandem
