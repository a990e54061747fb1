#include <map>
#include <tandem/runtime.hpp>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "passes/passes.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

/// One line for each kind of warning, however many layers have it.
void log_warnings(const Plan& plan) {
  std::map<std::string_view, std::vector<std::string_view>> layers_with;
  for (const Plan::Layer& layer : plan.layers) {
    for (const std::string& warning : layer.warnings) layers_with[warning].push_back(layer.name);
  }
  for (const auto& [warning, names] : layers_with) {
    const std::string others =
        names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "";
    log_warning(fmt::format("layer '{}'{}: {}", names[0], others, warning));
  }
}

}  // namespace

Runtime::State::State(Config given)
    : config(std::move(given)),
      registry(config, std::make_shared<backends::ThreadPool>(config.threads)) {
  if (!(config.planning_seconds >= 0)) fail("planning_seconds must be 0 or more");
  for (const std::string& name : config.devices) registry.find(name);
}

graph::Graph Runtime::State::optimise(graph::Graph graph) {
  process.require_same_process();
  passes::optimise(graph);
  if (config.precision != Precision::kFloat32) {
    const char* precision = config.precision == Precision::kFloat16 ? "f16" : "bf16";
    for (graph::Node& node : graph.nodes) node.hints.emplace("precision", precision);
  }
  return graph;
}

std::shared_ptr<Engine> Runtime::State::compile(graph::Graph graph) {
  graph = optimise(std::move(graph));
  planner::Decision decision = planner::decide(graph, config, registry);
  const Plan& plan = decision.plan;
  log_warnings(plan);
  log_debug(fmt::format("{} layers in {} partitions, with {} transfers", plan.layers.size(),
                        plan.partitions.size(), plan.transfers.size()));
  return std::make_shared<Engine>(graph, std::move(decision), config, registry.threads());
}

Runtime::Runtime(const Config& config) : state_(abandon_at_exit(std::make_shared<State>(config))) {}

std::vector<PluginInfo> Runtime::plugins() const {
  state_->process.require_same_process();
  return state_->registry.describe();
}

Plan Runtime::plan(const Network& network) const {
  return planner::decide(Internals::optimise(*this, network), state_->config, state_->registry)
      .plan;
}

Model Runtime::load(const Network& network) const {
  const auto model = std::make_shared<Internals::ModelState>();
  model->runtime = state_;
  model->inputs = network.inputs();
  model->outputs = network.outputs();
  model->source = Internals::source(network);
  if (!Internals::is_open(network)) model->first = state_->compile(Internals::graph(network));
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
