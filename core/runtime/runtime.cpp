#include <map>
#include <tandem/runtime.hpp>

#include "backends/registry.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "passes/passes.hpp"
#include "plan/schedule.hpp"
#include "runtime/internals.hpp"
#include "runtime/model_state.hpp"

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

struct [[gnu::visibility("hidden")]] Runtime::State {
  explicit State(Config given)
      : config(std::move(given)),
        threads(std::make_shared<backends::ThreadPool>(config.threads)),
        registry(config, threads) {
    for (const std::string& name : config.devices) registry.find(name);
  }

  std::pair<Plan, plan::Schedule> make_plan(const graph::Graph& graph) {
    const std::vector<plan::Choice> choices = plan::place(graph, config, registry);
    plan::Schedule schedule = plan::schedule(graph, choices);
    Plan description = plan::describe(graph, choices, schedule);
    return {std::move(description), std::move(schedule)};
  }

  ProcessCheck process;
  const Config config;
  std::shared_ptr<backends::ThreadPool> threads;
  backends::Registry registry;
};

Runtime::Runtime(const Config& config) : state_(abandon_at_exit(std::make_shared<State>(config))) {}

std::vector<PluginInfo> Runtime::plugins() const {
  state_->process.require_same_process();
  return state_->registry.describe();
}

Plan Runtime::plan(const Network& network) const {
  return state_->make_plan(Internals::optimise(*this, network)).first;
}

Model Runtime::load(const Network& network) const {
  const graph::Graph graph = Internals::optimise(*this, network);
  auto [description, schedule] = state_->make_plan(graph);
  log_warnings(description);
  log_debug(fmt::format("{} layers in {} partitions, with {} transfers", description.layers.size(),
                        description.partitions.size(), description.transfers.size()));
  return Internals::model(std::make_shared<Internals::ModelState>(
      graph, std::move(description), std::move(schedule), state_->threads));
}

Model Runtime::load(const std::filesystem::path& file, const InputShapes& shapes) const {
  return load(Network::load(file, shapes));
}

graph::Graph Internals::optimise(const Runtime& runtime, const Network& network) {
  Runtime::State& state = *runtime.state_;
  state.process.require_same_process();
  graph::Graph optimised = graph(network);
  passes::optimise(optimised, [&]() -> auto& { return state.registry.constant_folder(); });
  if (state.config.precision != Precision::kFloat32) {
    const char* precision = state.config.precision == Precision::kFloat16 ? "f16" : "bf16";
    for (graph::Node& node : optimised.nodes) node.hints.emplace("precision", precision);
  }
  return optimised;
}

unsigned Internals::thread_count(const Runtime& runtime) {
  return runtime.state_->threads->thread_count();
}

}  // namespace tandem
