#include "placement/memory_fit.hpp"

#include <algorithm>
#include <cmath>

#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "execute/device_memory.hpp"
#include "placement/memory_search.hpp"
#include "placement/planner.hpp"
#include "placement/timing.hpp"
#include "placement/units.hpp"

namespace tandem::placement {
namespace {

/// The nth failure leaves this to the nth power of the bytes, so that a few reach any size.
constexpr double kShrinking = 0.88;
constexpr int kMostFailures = 8;

/// One device's choice among the layers, with the others as they are under `conditions`.
class Tenancy {
 public:
  Tenancy(const graph::Graph& graph, const Config& config, const Conditions& conditions,
          const DevicePtr& device, backends::Registry& registry)
      : graph_(graph),
        config_(config),
        registry_(registry),
        signatures_(layer_signatures(graph)),
        listed_(place(graph, config, registry, {}, conditions)),
        requests_(config.goal == Goal::kThroughput ? device->useful_requests() + 1 : 1) {
    std::vector<DevicePtr> eligible;
    eligible.reserve(config.devices.size());
    for (const std::string& name : config.devices) eligible.push_back(registry.find(name));
    if (eligible.empty()) eligible = registry.default_devices();
    const backends::AbiGraph abi(graph);
    const auto add_costs = [&](const DevicePtr& other) {
      if (std::ranges::count(costs_, other, &DeviceCosts::device) == 0)
        costs_.emplace_back(other, abi, signatures_, planner_cache_folder(registry), conditions);
    };
    add_costs(device);
    std::ranges::for_each(eligible, add_costs);
    for (const Choice& choice : listed_) add_costs(choice.device);
    // A saved plan may name a device that is no default.
    if (config.plan_file && config.devices.empty()) eligible.push_back(device);
    units_.emplace(graph, listed_, costs_, eligible);
    describe_tenants();
  }

  std::vector<bool> all_that_may_stay() const {
    std::vector<bool> staying;
    staying.reserve(tenants_.size());
    for (const Tenant& tenant : tenants_) staying.push_back(tenant.may_stay);
    return staying;
  }

  bool can_shed_any_of(const std::vector<bool>& staying) const {
    for (std::size_t unit = 0; unit < tenants_.size(); ++unit) {
      if (staying[unit] && tenants_[unit].may_leave) return true;
    }
    return false;
  }

  double bytes_of(const std::vector<bool>& staying) const {
    std::vector<Choice> choices;
    for (const DevicePtr& device : devices(staying)) choices.push_back({device});
    const execute::Footprint footprint(graph_, partition::schedule(graph_, choices),
                                       costs_[0].device()->name());
    return static_cast<double>(footprint.bytes(requests_));
  }

  /// The layers elsewhere first, and then batches of those that the device has not timed yet.
  void measure(double bytes) {
    constexpr int kMostBatches = 16;
    constexpr double kFilling = 0.7;
    const double deadline = now_ns() + config_.planning_seconds * 1e9;
    std::vector<bool> staying = only_those_bound();
    for (std::size_t unit = 0, batch = 0; batch <= kMostBatches && now_ns() < deadline; ++batch) {
      time_if_unknown(staying);
      if (unit == tenants_.size()) break;
      staying = only_those_bound();
      double weights = 0;
      double working = 0;
      for (; unit < tenants_.size(); ++unit) {
        const Tenant& tenant = tenants_[unit];
        const double own_working = tenant.working_bytes + 2 * tenant.boundary_bytes;
        if (!tenant.may_stay || tenant.weight_bytes + own_working > bytes) continue;
        working = std::max(working, own_working);
        if (weights > 0 && weights + tenant.weight_bytes + working > kFilling * bytes) break;
        weights += tenant.weight_bytes;
        staying[unit] = true;
      }
    }
    describe_tenants();
  }

  std::vector<bool> best_within(double bytes) const {
    // The search sees a chain, so with branches it can reckon too little.
    constexpr int kMostTries = 24;
    constexpr double kCaution = 0.95;
    double reckoned = bytes;
    for (int tries = 0; tries < kMostTries && bytes > 0; ++tries, reckoned *= kCaution) {
      std::vector<bool> staying = search(reckoned);
      if (staying.empty()) break;
      if (bytes_of(staying) <= bytes) return staying;
    }
    return only_those_bound();
  }

  std::set<std::string> names_outside(const std::vector<bool>& staying) const {
    std::set<std::string> names;
    for (graph::NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const std::uint32_t unit = units_->unit_of(id);
      if (tenants_[unit].may_stay && !staying[unit]) names.insert(graph_.nodes[id].name);
    }
    return names;
  }

 private:
  void describe_tenants() {
    const CostModel model = units_->model();
    const auto count = static_cast<std::uint32_t>(model.units.size());
    tenants_.assign(count + 1, {.may_stay = false});
    elsewhere_.assign(count, 0);
    for (std::uint32_t unit = 0; unit < count; ++unit) {
      const std::vector<double>& cost = model.units[unit].cost;
      const auto other = std::min_element(cost.begin() + 1, cost.end());
      Tenant& tenant = tenants_[unit];
      tenant.may_stay = cost[0] != kNever;
      tenant.may_leave = other != cost.end() && *other != kNever;
      if (!tenant.may_leave) continue;
      elsewhere_[unit] = other - cost.begin();
      // Room that is left goes even to layers that lose. The planner need not use it.
      constexpr double kLeastShare = 0.01;
      if (tenant.may_stay) tenant.gain = std::max(*other - cost[0], kLeastShare * cost[0]) + 1;
    }
    add_weight_bytes();
    for (const CostModel::Value& value : model.values) add_lifetime(model, value);
  }

  void add_weight_bytes() {
    std::set<std::uint64_t> seen;
    for (graph::NodeId id = 0; id < graph_.nodes.size(); ++id) {
      backends::MemoryLedger::Weights weights;
      execute::add_weights(graph_, graph_.nodes[id], weights);
      for (const auto& [constant, bytes] : weights) {
        if (seen.insert(constant).second) tenants_[units_->unit_of(id)].weight_bytes += bytes;
      }
    }
  }

  void add_lifetime(const CostModel& model, const CostModel::Value& value) {
    if (value.readers.empty() && !value.is_output) return;  // It is fused away.
    if (value.producer != kCaller)
      tenants_[value.producer].working_bytes += requests_ * value.bytes;
    // What the caller gives or takes crosses where it is used, and waits in the caller's memory.
    const std::uint32_t last =
        value.readers.empty() ? value.producer + 1 : std::ranges::max(value.readers);
    const std::uint32_t first = value.producer == kCaller
                                    ? (value.readers.empty() ? 1 : std::ranges::min(value.readers))
                                    : value.producer + 1;
    for (std::uint32_t unit = first; unit <= last; ++unit) {
      tenants_[unit].boundary_bytes += requests_ * value.bytes;
      tenants_[unit].boundary_time += model.delay(value, kCaller, 0);
      if (value.producer != kCaller) tenants_[unit].working_bytes += requests_ * value.bytes;
    }
  }

  /// If no layer repays its transfers, it still fills the device, for a user who lists it first.
  std::vector<bool> search(double bytes) const {
    constexpr int kMostTries = 5;
    std::vector<Tenant> tenants = tenants_;
    for (int tries = 1;; ++tries) {
      std::vector<bool> staying = search_tenants(tenants, bytes);
      if (staying.empty() || can_shed_any_of(staying) || tries == kMostTries) return staying;
      for (Tenant& tenant : tenants) tenant.boundary_time /= 32;
    }
  }

  std::vector<bool> only_those_bound() const {
    std::vector<bool> staying;
    staying.reserve(tenants_.size());
    for (const Tenant& tenant : tenants_) staying.push_back(!tenant.may_leave);
    return staying;
  }

  std::vector<DevicePtr> devices(const std::vector<bool>& staying) const {
    Assignment assignment = elsewhere_;
    for (std::size_t unit = 0; unit < assignment.size(); ++unit) {
      if (staying[unit]) assignment[unit] = 0;
    }
    return units_->devices(assignment);
  }

  DeviceCosts& costs_named(const std::string& name) {
    return *std::ranges::find(costs_, name,
                              [](const DeviceCosts& costs) { return costs.device()->name(); });
  }

  void time_if_unknown(const std::vector<bool>& staying) {
    throw_if_cancelled();
    std::vector<Choice> choices = place(graph_, config_, registry_, {devices(staying), ""});
    bool is_known = true;
    for (graph::NodeId id = 0; const Choice& choice : choices)
      is_known &= costs_named(choice.device->name()).is_measured(id++);
    if (is_known) return;
    log_info("planning: measuring the layers that fit at once on " + costs_[0].device()->name());
    const backends::WeightCache::Pause pause;
    try {
      execute::Executor executor(graph_, partition::schedule(graph_, choices), registry_.threads());
      for (const auto& [device, steps] : time_steps(executor, 0))
        costs_named(device->name()).record(steps);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      // The estimates serve. What is wrong with a device or the inputs, the planner meets next.
      log_debug(error.what());
    }
    for (const DeviceCosts& costs : costs_) costs.save();
  }

  const graph::Graph& graph_;
  const Config& config_;
  backends::Registry& registry_;
  const std::vector<std::string> signatures_;
  const std::vector<Choice> listed_;
  const unsigned requests_;
  std::deque<DeviceCosts> costs_;  ///< The device's own first.
  std::optional<Units> units_;
  std::vector<Tenant> tenants_;  ///< One for each unit, and one for the caller.
  Assignment elsewhere_;
};

}  // namespace

void MemoryFit::heed_limits(const Config& config, backends::Registry& registry) {
  for (const auto& [name, bytes] : config.memory) budgets_.try_emplace(registry.find(name)->name());
}

bool MemoryFit::note(const backends::DeviceFailure& failure) {
  if (failure.status != TANDEM_OUT_OF_MEMORY) return false;
  Budget& budget = budgets_[failure.device];
  if (budget.allowed == 0.0) return false;
  ++budget.failures;
  budget.most.reset();
  return true;
}

Conditions MemoryFit::conditions(const graph::Graph& graph, const Config& config, bool may_measure,
                                 backends::Registry& registry) {
  Conditions found;
  for (auto& [name, budget] : budgets_) {
    const DevicePtr device = registry.find(name);
    Tenancy tenancy(graph, config, found, device, registry);
    std::vector<bool> staying = tenancy.all_that_may_stay();
    if (!tenancy.can_shed_any_of(staying)) {
      is_futile_ |= budget.failures > 0;
      budget.allowed = 0;
      continue;
    }

    const double whole = tenancy.bytes_of(staying);
    if (!budget.most) {
      const double tried = budget.allowed.value_or(whole);
      budget.most =
          budget.failures > kMostFailures ? 0 : tried * std::pow(kShrinking, budget.failures);
    }
    const auto left = device->limit_memory().value_or(device->ledger().left());
    const double bytes = std::min(*budget.most, static_cast<double>(left));
    if (bytes < whole) {
      if (may_measure && config.goal != Goal::kListed && !config.plan_file) tenancy.measure(bytes);
      staying = tenancy.best_within(bytes);
    }
    budget.allowed = tenancy.can_shed_any_of(staying) ? tenancy.bytes_of(staying) : 0;
    found.barred[name] = tenancy.names_outside(staying);
  }
  return found;
}

}  // namespace tandem::placement
