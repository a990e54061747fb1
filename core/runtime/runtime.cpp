#include <algorithm>
#include <tandem/runtime.hpp>

#include "base/cancellation.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "graph/patterns.hpp"
#include "isolation/isolate.hpp"
#include "passes/passes.hpp"
#include "passes/precision.hpp"
#include "placement/whole_layers.hpp"
#include "runtime/accuracy.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/early_checks.hpp"
#include "runtime/recognition.hpp"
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
graph::Graph first_graph(const Network& network) {
  const auto& source = Internals::source(network);
  if (!source || source->stages || waits_for_a_value(*source) ||
      !(Internals::is_open(network) || has_a_range(source->ranges)))
    return Internals::graph(network);
  return build_typical(*source, expected_inputs(*source), source->ranges);
}

/// Unset if only a run can give one.
std::optional<graph::Graph> try_first_graph(const Network& network) {
  if (!Internals::is_open(network)) return first_graph(network);
  if (waits_for_a_value(*Internals::source(network))) return {};
  try {
    return first_graph(network);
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

bool runs_on_the_cpu_alone(Internals::RuntimeState& runtime) {
  const Config& config = runtime.config;
  const auto is_cpu = [](const std::string& name) { return name == "cpu"; };
  if (!config.devices.empty()) return std::ranges::all_of(config.devices, is_cpu);
  return config.pins.empty() && !config.plan_file &&
         std::ranges::all_of(runtime.registry.default_devices(), [](const auto& device) {
           return device->has_host_memory() && device->info().kind == TANDEM_KIND_CPU;
         });
}

/// Whether the model is compiled for a batch of 1, although its user has left the batch open.
bool has_only_its_batch_open(const graph::Graph& first, const graph::Source* source) {
  const auto has_open_batch = [](const TensorInfo& input) {
    return !input.shape.empty() && input.shape[0] == graph::kOpen;
  };
  return source != nullptr && !first.symbols && source->given_shapes.empty() &&
         std::ranges::any_of(source->inputs, has_open_batch);
}

/// Where only the batch is open, a graph for all batches spares a later run the compiling. It
/// replaces the optimised one for a batch of 1 if that costs nothing: it has the same layers, and
/// the CPU plugin runs them the same way. A GPU plugin would build more kernels, and tune fewer.
graph::Graph opened_if_free(graph::Graph fixed, Internals::ModelState& model) {
  const auto& source = model.source;
  if (!has_only_its_batch_open(fixed, source.get()) || !runs_on_the_cpu_alone(*model.runtime))
    return fixed;
  try {
    graph::Graph open =
        model.runtime->optimise(build_typical(*source, expected_inputs(*source), source->ranges),
                                model.variants.compiler().saved_plan(), false,
                                model.variants.compiler().precisions().get());
    const auto is_same = [](const graph::Node& a, const graph::Node& b) {
      return a.name == b.name && a.op == b.op && a.hints == b.hints;
    };
    if (open.inputs.size() == fixed.inputs.size() &&
        std::ranges::equal(open.nodes, fixed.nodes, is_same))
      return open;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log_debug(error.what());
  }
  return fixed;
}

/// Beside the graph for a batch of 1. Many models take no other batch, whatever their file says.
void add_larger_batches(Internals::ModelState& model) {
  const graph::Source& source = *model.source;
  std::vector<TensorInfo> inputs = source.inputs;
  for (TensorInfo& input : inputs) std::ranges::replace(input.shape, graph::kOpen, 2);
  try {
    model.variants.add(build_typical(source, inputs, source.ranges), Occasion::kRunning);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log_debug(error.what());
  }
}

/// A made-up size must not fail a model that the user runs only at smaller ones. False if those
/// fail too, or if the failure is a device's own.
bool load_at_small_sizes(Internals::ModelState& model, const Error& cause) {
  const auto* failure = dynamic_cast<const backends::DeviceFailure*>(&cause);
  if (!model.is_open || (failure != nullptr && failure->status != TANDEM_OUT_OF_MEMORY))
    return false;
  const graph::Source& source = *model.source;
  std::vector<TensorInfo> inputs = expected_inputs(source);
  for (TensorInfo& input : inputs)
    std::ranges::replace(input.shape, graph::kOpen, input.shape.size() == 4 ? 32 : 2);
  try {
    model.variants.add(build_typical(source, inputs, source.ranges), Occasion::kLoading);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log_debug(error.what());
    return false;
  }
  log_warning(
      fmt::format("the model is planned at small sizes, since at typical ones: {}", cause.what()));
  return true;
}

Network as_loaded(const Network& network, const Runtime& runtime, const Config& config) {
  return Internals::for_devices(
      Internals::with_variables(Internals::with_dimensions(network, config.dimensions)), runtime);
}

/// `limited` is the network as it is loaded.
Model load_model(const std::shared_ptr<Internals::RuntimeState>& runtime, const Network& network,
                 const Network& limited, const ChosenPrecisions* chosen = nullptr,
                 const Plan* plan = nullptr) {
  const auto& source = Internals::source(network);
  const auto model = std::make_shared<Internals::ModelState>(
      runtime, limited, source ? source->variables : std::span<const graph::Constant>());
  Compiler& compiler = model->variants.compiler();
  if (chosen != nullptr) compiler.use_precisions(std::make_shared<ChosenPrecisions>(*chosen), plan);
  if (model->staged) {
    model->staged->load();
  } else if (std::optional<graph::Graph> graph = try_first_graph(limited)) {
    try {
      graph::Graph first = opened_if_free(
          runtime->optimise(*std::move(graph), compiler.saved_plan(), false, chosen), *model);
      const bool lacks_batches = has_only_its_batch_open(first, model->source.get());
      model->variants.add_optimised(std::move(first), Occasion::kLoading);
      if (lacks_batches && (chosen == nullptr || chosen->report)) add_larger_batches(*model);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      if (!load_at_small_sizes(*model, error)) throw;
    }
  } else {
    check_settings(*model->source, runtime->config, compiler.saved_plan(), runtime->registry);
  }
  return Internals::model(model);
}

}  // namespace

InputShapes Network::typical_shapes() const {
  if (source_ && source_->reopen) {  // Without its plugins, it cannot reject any size.
    graph::Source ports = *source_;
    ports.reopen = nullptr;
    ports.build = [&](const std::vector<graph::GivenInput>& given) {
      graph::Graph graph;
      for (const graph::GivenInput& input : given)
        graph.add_input(source_->inputs[graph.inputs.size()].name, DataType::kFloat32,
                        input.dims());
      return graph;
    };
    return Internals::network(std::move(ports), source_->given_shapes).typical_shapes();
  }
  InputShapes shapes;
  if (Internals::is_staged(*this)) {
    std::vector<graph::Sketch> typical = typical_inputs(*source_);
    try {
      if (std::ranges::any_of(typical, &graph::Sketch::is_open))
        graph::sketch_procedure(*source_->stages, typical);
    } catch (const graph::SampleRefused& error) {
      log_debug(error.what());
    }
    for (std::size_t i = 0; const TensorInfo& input : source_->inputs)
      shapes[input.name] = typical[i++].sample;
    return shapes;
  }
  const graph::Graph graph = first_graph(*this);
  for (std::size_t i = 0; const TensorInfo& input : inputs())
    shapes[input.name] = graph.values[graph.inputs[i++].value].shape;
  return shapes;
}

Runtime::State::State(Config given)
    : config(std::move(given)),
      registry(config, std::make_shared<backends::ThreadPool>(config.threads), isolation::isolate) {
  if (!(config.planning_seconds >= 0)) fail("planning_seconds must be 0 or more");
  for (const std::string& name : config.devices) registry.find(name);
  for (const auto& [name, bytes] : config.memory)
    in_context("the limit on memory", [&, &device = name] { return registry.find(device); })
        ->ledger()
        .set_limit(bytes);
  check_accuracy_settings(config);
}

graph::Graph Runtime::State::optimise(graph::Graph graph, std::string_view saved_plan,
                                      bool is_a_stage, const ChosenPrecisions* chosen) {
  process.require_same_process();
  throw_if_cancelled();
  passes::optimise(graph);
  join_transformer_layers(graph, config, saved_plan, registry);
  if (placement::decompose_unclaimed(graph, config, registry)) passes::optimise(graph);
  // An importer marks the steps that only float32 can compute, whatever the settings ask for.
  std::vector<graph::Node*> exact;
  for (graph::Node& node : graph.nodes) {
    const auto hint = node.hints.find("precision");
    if (hint != node.hints.end() && hint->second == "f32") exact.push_back(&node);
  }
  for (graph::Node& node : graph.nodes) hint_precision(node, config.precision);
  passes::exempt_fragile_layers(graph, config.precision);
  if (chosen != nullptr) chosen->hint(graph);
  for (const LayerPrecision& rule : config.layer_precisions) {
    if (is_a_stage && !graph::matches_a_layer(graph, rule.pattern)) continue;
    const std::string context = placement::title_of(rule);
    for (const graph::NodeId id : graph::match_layers(graph, rule.pattern, context, true)) {
      hint_precision(graph.nodes[id], rule.precision);
    }
  }
  for (graph::Node* node : exact) hint_precision(*node, Precision::kFloat32);
  if (chosen != nullptr) chosen->quantise(graph);
  return graph;
}

Runtime::Runtime(const Config& config) : state_(abandon_at_exit(std::make_shared<State>(config))) {}

std::vector<PluginInfo> Runtime::plugins() const {
  state_->process.require_same_process();
  return state_->registry.describe();
}

Plan Runtime::plan(const Network& network) const {
  state_->process.require_same_process();
  if (state_->config.max_error != 0) return load(network).plan();
  const Network limited = as_loaded(network, *this, state_->config);
  if (Internals::is_staged(limited))
    return StagedModel(state_, Internals::source(limited)).plan_only();
  const Compiler compiler(state_, Internals::source(limited));
  return compiler.plan(state_->optimise(first_graph(limited), compiler.saved_plan()));
}

Model Runtime::load(const Network& network) const {
  if (state_->config.max_error == 0) return Internals::load_without_max_error(*this, network);
  state_->process.require_same_process();
  const Network limited = as_loaded(network, *this, state_->config);
  if (Internals::is_staged(limited))
    fail("max_error is not for a model whose sizes or branches depend on data");
  return load_within_error(state_->optimise(first_graph(limited), ""), state_->config,
                           state_->registry, [&](const ChosenPrecisions& chosen, const Plan* plan) {
                             return load_model(state_, network, limited, &chosen, plan);
                           });
}

Model Internals::load_without_max_error(const Runtime& runtime, const Network& network) {
  runtime.state_->process.require_same_process();
  return load_model(runtime.state_, network, as_loaded(network, runtime, runtime.state_->config));
}

Model Runtime::load(const std::filesystem::path& file, const InputShapes& shapes) const {
  return load(Network::load(file, shapes));
}

graph::Graph Internals::optimise(const Runtime& runtime, const Network& network) {
  const Config& config = runtime.state_->config;
  return runtime.state_->optimise(
      first_graph(for_devices(with_dimensions(network, config.dimensions), runtime)),
      config.plan_file ? read_file(*config.plan_file) : "");
}

unsigned Internals::thread_count(const Runtime& runtime) {
  return runtime.state_->registry.threads()->thread_count();
}

}  // namespace tandem
