#include "runtime/compiler.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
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

bool lists(const std::vector<Model::Fallback>& lost, const std::string& device) {
  return std::ranges::count(lost, device, &Model::Fallback::device) != 0;
}

}  // namespace

std::uint64_t Deployment::bytes_copied() const {
  std::uint64_t bytes = 0;
  for (const auto& executor : executors) bytes += executor->bytes_copied();
  return bytes;
}

Compiler::Compiler(std::shared_ptr<Internals::RuntimeState> runtime)
    : runtime_(std::move(runtime)) {
  if (const auto& file = config().plan_file) saved_plan_ = read_file(*file);
}

const Config& Compiler::config() const { return runtime_->config; }

std::vector<Model::Fallback> Compiler::fallbacks() const {
  const std::lock_guard lock(mutex_);
  return given_up_;
}

void Compiler::give_up(const std::vector<Model::Fallback>& lost) {
  const std::lock_guard lock(mutex_);
  for (const Model::Fallback& loss : lost) {
    if (lists(given_up_, loss.device)) continue;
    given_up_.push_back(loss);
    log_warning(fmt::format("going on without {}, after: {}", loss.device, loss.cause));
  }
}

Deployment Compiler::deploy(const graph::Graph& graph,
                            std::optional<backends::DeviceFailure> failure) {
  std::vector<Model::Fallback> lost = fallbacks();
  for (;;) {
    if (failure) lost.push_back({failure->device, failure->what()});
    try {
      Deployment deployment = placement::again_after_refusals([&] {
        return lost.empty() ? deploy_with(graph, config()) : deploy_without(graph, lost);
      });
      give_up(lost);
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
Deployment Compiler::deploy_without(const graph::Graph& graph,
                                    const std::vector<Model::Fallback>& lost) const {
  backends::Registry& registry = runtime_->registry;
  const auto is_lost = [&](const std::string& name) {
    return lists(lost, registry.find(name)->name());
  };
  Config reduced = config();
  reduced.plan_file.reset();
  if (reduced.devices.empty()) {
    for (const Pin& pin : reduced.pins) reduced.devices.push_back(pin.device);
    for (const auto& device : registry.default_devices()) reduced.devices.push_back(device->name());
    std::ranges::stable_partition(reduced.devices, [&](const std::string& name) {
      return !backends::is_reference(*registry.find(name));
    });
  }
  std::erase_if(reduced.devices, is_lost);
  std::erase_if(reduced.pins, [&](const Pin& pin) { return is_lost(pin.device); });
  if (reduced.devices.empty()) fail("no other device is listed");
  return deploy_with(graph, reduced);
}

Deployment Compiler::deploy_with(const graph::Graph& graph, const Config& config) const {
  placement::Decision decision = placement::decide(graph, config, saved_plan_, runtime_->registry);
  Deployment deployment{std::make_shared<const Plan>(std::move(decision.plan))};
  for (placement::Placement& placement : decision.placements) {
    if (!placement.executor) {
      placement.executor = std::make_shared<execute::Executor>(graph, std::move(placement.schedule),
                                                               runtime_->registry.threads());
    }
    deployment.replica_of_worker.insert(deployment.replica_of_worker.end(),
                                        placement.executor->useful_requests(),
                                        deployment.executors.size());
    deployment.executors.push_back(std::move(placement.executor));
  }
  const Plan& plan = *deployment.plan;
  log_warnings(plan);
  log_debug(fmt::format("{} layers in {} partitions, with {} transfers", plan.layers.size(),
                        plan.partitions.size(), plan.transfers.size()));
  return deployment;
}

}  // namespace tandem
