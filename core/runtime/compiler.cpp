#include "runtime/compiler.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "graph/patterns.hpp"
#include "runtime/state.hpp"
#include "runtime/typical_sizes.hpp"
#include "sharing/notation.hpp"

namespace tandem {
namespace {

/// One line for each kind of warning, however many layers have it.
std::vector<std::string> warnings_of(const Plan& plan) {
  std::map<std::string_view, std::vector<std::string_view>> layers_with;
  for (const Plan::Layer& layer : plan.layers) {
    for (const std::string& warning : layer.warnings) layers_with[warning].push_back(layer.name);
  }
  std::vector<std::string> lines;
  for (const auto& [warning, names] : layers_with) {
    const std::string others =
        names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "";
    lines.push_back(fmt::format("layer '{}'{}: {}", names[0], others, warning));
  }
  return lines;
}

std::vector<execute::Executor*> executors_of(const Deployment& deployment) {
  std::vector<execute::Executor*> all;
  all.reserve(deployment.executors.size() + 1);
  for (const auto& executor : deployment.executors) all.push_back(executor.get());
  if (deployment.for_small_inputs) all.push_back(deployment.for_small_inputs.get());
  return all;
}

/// For each device that is compiled anew for each shape, its reason.
std::map<std::string, std::string> one_shape_devices(const Deployment& deployment) {
  std::map<std::string, std::string> reasons;
  for (const execute::Executor* executor : executors_of(deployment)) {
    for (std::size_t i = 0; i < executor->programs().size(); ++i) {
      const std::string& reason = executor->programs()[i].why_one_shape();
      if (!reason.empty())
        reasons.emplace(executor->schedule().partitions[i].device->name(), reason);
    }
  }
  return reasons;
}

/// Adds the devices that are the same chip as one that was watched.
placement::Slowdowns by_hardware(const placement::Slowdowns& watched, const Plan& plan,
                                 backends::Registry& registry) {
  placement::Slowdowns all = watched;
  for (const auto& [name, slowdown] : watched) {
    for (const Plan::Offer& offer : plan.layers[0].offers) {
      if (registry.find(offer.device)->hardware() == registry.find(name)->hardware())
        all.try_emplace(offer.device, slowdown);
    }
  }
  return all;
}

bool lists(const std::vector<Model::Fallback>& lost, const std::string& device) {
  return std::ranges::count(lost, device, &Model::Fallback::device) != 0;
}

}  // namespace

std::uint64_t Deployment::bytes_copied() const {
  std::uint64_t bytes = 0;
  for (const execute::Executor* executor : executors_of(*this)) bytes += executor->bytes_copied();
  return bytes;
}

Compiler::Compiler(std::shared_ptr<Internals::RuntimeState> runtime,
                   std::shared_ptr<const graph::Source> source)
    : runtime_(std::move(runtime)), source_(std::move(source)) {
  if (const auto& file = config().plan_file) saved_plan_ = read_file(*file);
}

Compiler::Compiler(std::shared_ptr<Internals::RuntimeState> runtime)
    : runtime_(std::move(runtime)), is_for_a_stage_(true) {}

std::shared_ptr<Compiler> Compiler::for_a_stage(std::shared_ptr<Internals::RuntimeState> runtime,
                                                std::string saved_plan) {
  std::shared_ptr<Compiler> compiler(new Compiler(std::move(runtime)));
  compiler->saved_plan_ = std::move(saved_plan);
  return compiler;
}

const Config& Compiler::config() const { return runtime_->config; }

std::vector<Model::Fallback> Compiler::fallbacks() const {
  const std::lock_guard lock(mutex_);
  return given_up_;
}

void Compiler::use_precisions(std::shared_ptr<const ChosenPrecisions> chosen, const Plan* plan) {
  precisions_ = std::move(chosen);
  if (plan != nullptr) model_plan_ = std::make_shared<const Plan>(*plan);
}

Plan Compiler::plan(const graph::Graph& graph, Occasion occasion) const {
  placement::MemoryFit fit;
  fit.heed_limits(config(), runtime_->registry);
  return *fit_memory(graph, config(), occasion, nullptr, fit, false).plan;
}

Deployment Compiler::deploy(const graph::Graph& graph, Occasion occasion,
                            std::optional<backends::DeviceFailure> failure) {
  std::unique_lock lock(mutex_);
  std::vector<Model::Fallback> lost = given_up_;
  std::shared_ptr<const Plan> earlier = model_plan_;
  lock.unlock();
  for (;;) {
    if (failure && !lists(lost, failure->device)) {
      lost.push_back({failure->device, failure->what()});
      earlier.reset();
    }
    try {
      const Config settings = lost.empty() ? config() : config_without(lost);
      // A later graph may share the weights that are there, which only compiling it shows.
      placement::MemoryFit fit;
      if (!earlier) fit.heed_limits(settings, runtime_->registry);
      Deployment deployment = fit_memory(graph, settings, occasion, earlier.get(), fit);
      accept(deployment, lost);
      return deployment;
    } catch (const backends::DeviceFailure& next) {
      if (!config().fallback || lists(lost, next.device)) throw;
      failure = next;
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      if (!failure) throw;
      fail("{}; and no fallback is possible: {}", failure->what(), error.what());
    }
  }
}

Deployment Compiler::fit_memory(const graph::Graph& graph, const Config& config, Occasion occasion,
                                const Plan* earlier, placement::MemoryFit fit,
                                bool compiles) const {
  for (std::optional<backends::DeviceFailure> lack;;) {
    const placement::Conditions conditions = fit.conditions(
        graph, for_graph(config, graph), occasion == Occasion::kLoading, runtime_->registry);
    if (lack && fit.is_futile()) throw backends::DeviceFailure(*lack);
    if (lack) log_info(fmt::format("planning for less memory, after: {}", lack->what()));
    try {
      Deployment deployment = placement::again_after_refusals([&] {
        placement::Decision decision = decide(graph, config, occasion, earlier, conditions);
        return compiles ? compile(graph, std::move(decision))
                        : Deployment{std::make_shared<const Plan>(std::move(decision.plan))};
      });
      deployment.memory = std::move(fit);
      deployment.conditions = conditions;
      return deployment;
    } catch (const backends::DeviceFailure& failure) {
      if (!fit.note(failure)) throw;
      lack = failure;
      if (!config.plan_file) earlier = nullptr;
    }
  }
}

Deployment Compiler::deploy_within(const graph::Graph& graph, placement::MemoryFit fit) const {
  // With that, a saved plan is followed without the checks that its first graph has passed.
  const Plan checked;
  const Config settings = present_config();
  return fit_memory(graph, settings, Occasion::kRunning, settings.plan_file ? &checked : nullptr,
                    std::move(fit));
}

std::optional<Deployment> Compiler::deploy_at_speeds(const graph::Graph& graph,
                                                     const Deployment& home,
                                                     const placement::Slowdowns& slowdowns,
                                                     const Plan* moved, const Plan& serving) const {
  placement::Decision decision =
      decide(graph, present_config(), Occasion::kRunning, moved,
             {home.conditions.barred, by_hardware(slowdowns, *home.plan, runtime_->registry),
              home.plan.get()});
  const auto is_same = [](const Plan::Layer& a, const Plan::Layer& b) {
    return a.device == b.device && a.sharing == b.sharing;
  };
  if (std::ranges::equal(decision.plan.layers, serving.layers, is_same) &&
      decision.plan.replicas == serving.replicas)
    return std::nullopt;
  // It is of no use to a later process.
  const backends::WeightCache::Pause pause;
  Deployment deployment = compile(graph, std::move(decision));
  deployment.memory = home.memory;
  return deployment;
}

Config Compiler::present_config() const {
  const std::vector<Model::Fallback> lost = fallbacks();
  return lost.empty() ? config() : config_without(lost);
}

// A model with stages has checked the settings as a whole.
Config Compiler::for_graph(Config config, const graph::Graph& graph) const {
  std::erase_if(config.pins, [&](const Pin& pin) {
    return is_for_a_stage_ && !graph::matches_a_layer(graph, pin.pattern);
  });
  return config;
}

// Pins to a lost device lapse, and so does a saved plan.
Config Compiler::config_without(const std::vector<Model::Fallback>& lost) const {
  backends::Registry& registry = runtime_->registry;
  const auto is_lost = [&](const std::string& name) {
    return lists(lost, registry.find(name)->name());
  };
  Config reduced = config();
  reduced.plan_file.reset();
  if (reduced.devices.empty()) {
    for (const Pin& pin : reduced.pins)
      std::ranges::copy(sharing::devices_in(pin.device), std::back_inserter(reduced.devices));
    for (const auto& device : registry.default_devices()) reduced.devices.push_back(device->name());
    std::ranges::stable_partition(reduced.devices, [&](const std::string& name) {
      return !backends::is_reference(*registry.find(name));
    });
  }
  std::erase_if(reduced.devices, is_lost);
  std::erase_if(reduced.pins, [&](const Pin& pin) {
    return std::ranges::any_of(sharing::devices_in(pin.device), is_lost);
  });
  if (reduced.devices.empty()) fail("no other device is listed");
  return reduced;
}

Config Compiler::with_preference(Config settings) const {
  if (preferred_.empty()) return settings;
  backends::Registry& registry = runtime_->registry;
  if (settings.devices.empty()) {
    settings.devices.push_back(preferred_);
    for (const Pin& pin : settings.pins)
      std::ranges::copy(sharing::devices_in(pin.device), std::back_inserter(settings.devices));
    for (const auto& device : registry.default_devices())
      settings.devices.push_back(device->name());
  }
  std::ranges::stable_partition(settings.devices, [&](const std::string& name) {
    return registry.find(name) == registry.find(preferred_);
  });
  settings.goal = Goal::kListed;
  return settings;
}

placement::Decision Compiler::decide(const graph::Graph& graph, const Config& config,
                                     Occasion occasion, const Plan* earlier,
                                     placement::Conditions conditions) const {
  const bool is_loading = occasion == Occasion::kLoading;
  const bool has_room = !conditions.is_memory_short();
  const Plan whole_model;
  if (is_for_a_stage_ && config.plan_file) earlier = &whole_model;
  placement::Decision decision = placement::decide(
      graph, for_graph(with_preference(config), graph),
      {saved_plan_, earlier, is_loading, std::move(conditions)}, runtime_->registry);
  if (precisions_) decision.plan.accuracy = precisions_->report;
  // A second placement needs memory of its own, and could have another error.
  if (is_loading && has_room && !precisions_ && source_ && graph.symbols && !config.plan_file &&
      has_a_range(source_->ranges)) {
    const graph::SizeProgram program(graph);
    placement::plan_for_small_inputs(decision, graph,
                                     ladder_of(graph, program, *source_, source_->ranges), config,
                                     runtime_->registry);
  }
  return decision;
}

Deployment Compiler::compile(const graph::Graph& graph, placement::Decision decision) const {
  Deployment deployment{std::make_shared<const Plan>(std::move(decision.plan))};
  for (placement::Placement& placement : decision.placements) {
    const auto& executor = placement.compiled(graph, runtime_->registry);
    deployment.replica_of_worker.insert(deployment.replica_of_worker.end(),
                                        executor->useful_requests(), deployment.executors.size());
    deployment.executors.push_back(executor);
  }
  if (decision.small_inputs)
    deployment.for_small_inputs = decision.small_inputs->compiled(graph, runtime_->registry);
  deployment.size_program = execute::size_program(graph, executors_of(deployment));
  return deployment;
}

void Compiler::accept(const Deployment& deployment, const std::vector<Model::Fallback>& lost) {
  const Plan& plan = *deployment.plan;
  const std::lock_guard lock(mutex_);
  const std::size_t given_up_before = given_up_.size();
  for (const Model::Fallback& loss : lost) {
    if (lists(given_up_, loss.device)) continue;
    given_up_.push_back(loss);
    log_warning(fmt::format("going on without {}, after: {}", loss.device, loss.cause));
  }
  // Another thread may have lost another device meanwhile, which this plan still uses.
  if (given_up_.size() != given_up_before) model_plan_.reset();
  if (!model_plan_ && lost.size() == given_up_.size()) model_plan_ = deployment.plan;

  if (precisions_ && !precisions_->report) return;  // It is only a trial.
  for (const std::string& warning : warnings_of(plan)) log_once(log_warning, warning);
  for (const auto& [device, reason] : one_shape_devices(deployment))
    log_once(log_info, fmt::format("{} is compiled again for each shape: {}", device, reason));
  log_debug(fmt::format("{} layers in {} partitions, with {} transfers", plan.layers.size(),
                        plan.partitions.size(), plan.transfers.size()));
}

void Compiler::log_once(void (*log)(std::string_view), const std::string& message) {
  // A message may hold a shape, and a model may meet any number of those.
  constexpr std::size_t kMostRemembered = 256;
  if (logged_.contains(message)) return;
  if (logged_.size() < kMostRemembered) logged_.insert(message);
  log(message);
}

}  // namespace tandem
