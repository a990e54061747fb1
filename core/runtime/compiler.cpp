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

Plan Compiler::plan(const graph::Graph& graph, Occasion occasion) const {
  return placement::again_after_refusals(
      [&] { return decide(graph, config(), occasion, nullptr).plan; });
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
      Deployment deployment = placement::again_after_refusals(
          [&] { return compile(graph, decide(graph, settings, occasion, earlier.get())); });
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

placement::Decision Compiler::decide(const graph::Graph& graph, Config config, Occasion occasion,
                                     const Plan* earlier) const {
  const bool is_loading = occasion == Occasion::kLoading;
  const Plan whole_model;
  if (is_for_a_stage_) {
    // The model has checked the settings as a whole.
    std::erase_if(config.pins,
                  [&](const Pin& pin) { return !graph::matches_a_layer(graph, pin.pattern); });
    if (config.plan_file) earlier = &whole_model;
  }
  placement::Decision decision =
      placement::decide(graph, config, {saved_plan_, earlier, is_loading}, runtime_->registry);
  if (is_loading && source_ && graph.symbols && !config.plan_file && has_a_range(source_->ranges)) {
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
