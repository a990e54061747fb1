#include <algorithm>
#include <tandem/runtime.hpp>

#include "base/cancellation.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "graph/patterns.hpp"
#include "isolation/isolate.hpp"
#include "passes/passes.hpp"
#include "passes/precision.hpp"
#include "placement/whole_layers.hpp"
#include "runtime/early_checks.hpp"
#include "runtime/state.hpp"
#include "runtime/typical_sizes.hpp"

namespace tandem {
namespace {

void hint_precision(graph::Node& node, Precision precision) {
  node.hints.erase("precision");
  if (precision == Precision::kFloat32) return;
  node.hints["precision"] = precision == Precision::kFloat16 ? "f16" : "bf16";
}

bool waits_for_a_value(const graph::Source& source) {
  return std::ranges::count(source.decides_a_shape, true) != 0;
}

/// The graph that is placed at loading, before the passes. Where the network has all its sizes, it
/// is for just those, so that everything that depends on them is folded away.
graph::Graph first_graph(const Network& network, const Config& config) {
  const auto& source = Internals::source(network);
  if (!source || waits_for_a_value(*source) ||
      !(Internals::is_open(network) || has_a_range(config.dimensions)))
    return Internals::graph(network);
  return build_typical(*source, network.inputs(), config.dimensions);
}

/// Unset if only a run can give one.
std::optional<graph::Graph> try_first_graph(const Network& network, const Config& config) {
  if (!Internals::is_open(network)) return first_graph(network, config);
  if (waits_for_a_value(*Internals::source(network))) return {};
  try {
    return first_graph(network, config);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log_warning(fmt::format(
        "the model is compiled in its first run, since it takes none of the sizes that were tried "
        "({}); `shapes` can give others",
        error.what()));
    return {};
  }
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
  if (placement::decompose_unclaimed(graph, config, registry)) passes::optimise(graph);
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
  return Compiler(state_, Internals::source(network)).plan(graph);
}

Model Runtime::load(const Network& network) const {
  state_->process.require_same_process();
  const auto model = std::make_shared<Internals::ModelState>(state_, network);
  if (std::optional<graph::Graph> graph = try_first_graph(network, state_->config)) {
    model->variants.load(*std::move(graph));
  } else {
    check_settings(*model->source, state_->config, model->variants.compiler().saved_plan(),
                   state_->registry);
  }
  return Internals::model(model);
}

Model Runtime::load(const std::filesystem::path& file, const InputShapes& shapes) const {
  return load(Network::load(file, shapes));
}

graph::Graph Internals::optimise(const Runtime& runtime, const Network& network) {
  return runtime.state_->optimise(first_graph(network, runtime.state_->config));
}

unsigned Internals::thread_count(const Runtime& runtime) {
  return runtime.state_->registry.threads()->thread_count();
}

}  // namespace tandem
