#include "runtime/adapter.hpp"

#include <algorithm>
#include <utility>

#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "placement/cost_model.hpp"

namespace tandem {
namespace {

// Each move doubles the evidence that the next needs, so a machine that keeps changing is left
// alone. Likewise for each vain return to the first plan.
constexpr std::size_t kReadingsForAChange = 7;
constexpr std::size_t kReadingsForAReturn = 128;
constexpr std::size_t kMostPatience = 32;

std::vector<std::string> devices_used(const Deployment& deployment) {
  std::vector<std::string> names;
  for (const partition::Partition& partition : deployment.executors[0]->schedule().partitions) {
    if (std::ranges::count(names, partition.device->name()) == 0)
      names.push_back(partition.device->name());
  }
  return names;
}

bool is_real_offer(const Plan::Offer& offer) {
  return offer.refusal.empty() && !offer.device.starts_with("reference:");
}

/// How much slower the worst of the devices has become than the best.
double imbalance(const Plan& plan, const placement::Slowdowns& slowdowns) {
  double least = placement::kNever;
  double most = 0;
  for (const Plan::Layer& layer : plan.layers) {
    for (const Plan::Offer& offer : layer.offers) {
      if (!is_real_offer(offer)) continue;
      least = std::min(least, placement::slowdown_of(slowdowns, offer.device));
      most = std::max(most, placement::slowdown_of(slowdowns, offer.device));
    }
  }
  return most / least;
}

/// Null if it shares no layer, or if its devices differ so much that whole layers should move too.
std::unique_ptr<Plan> with_shares_moved(const Plan& plan, const placement::Slowdowns& slowdowns) {
  constexpr double kMostImbalance = 5;
  const auto is_whole = [](const Plan::Layer& layer) { return layer.sharing.shares.empty(); };
  if (std::ranges::all_of(plan.layers, is_whole)) return nullptr;
  auto moved = std::make_unique<Plan>(plan);
  for (Plan::Layer& layer : moved->layers) {
    double least = placement::kNever;
    double most = 0;
    for (Plan::Share& share : layer.sharing.shares) {
      const double slowdown = placement::slowdown_of(slowdowns, share.device);
      share.fraction /= slowdown;
      least = std::min(least, slowdown);
      most = std::max(most, slowdown);
    }
    if (most > kMostImbalance * least) return nullptr;
  }
  return moved;
}

std::string speeds_text(const placement::Slowdowns& slowdowns) {
  std::vector<std::string> parts;
  parts.reserve(slowdowns.size());
  for (const auto& [device, slowdown] : slowdowns)
    parts.push_back(fmt::format("{} runs at {:.0f}% of its speed", device, 100 / slowdown));
  return join(parts);
}

}  // namespace

Adapter::Watched::Watched(DeploymentPtr its_deployment, const placement::Slowdowns& slowdowns)
    : deployment(std::move(its_deployment)), watch(devices_used(*deployment), slowdowns) {
  const std::vector<std::string>& devices = watch.devices();
  for (const partition::Partition& partition : deployment->executors[0]->schedule().partitions)
    device_of_partition.push_back(std::ranges::find(devices, partition.device->name()) -
                                  devices.begin());
}

Adapter::Adapter(Compiler& compiler, const graph::Graph& graph, std::mutex& compiling, Serve serve)
    : compiler_(compiler), graph_(graph), compiling_(compiling), serve_(std::move(serve)) {}

// Replicas need no help, since each takes a request when it is free. Another device could break a
// limit on the error.
bool Adapter::may_move(const Deployment& deployment, const Config& config) {
  const Plan& plan = *deployment.plan;
  const auto has_a_choice = [](const Plan::Layer& layer) {
    return std::ranges::count_if(layer.offers, is_real_offer) > 1;
  };
  return config.adapt && config.goal != Goal::kListed && !config.plan_file &&
         config.max_error == 0 && plan.replicas.empty() &&
         std::ranges::any_of(plan.layers, has_a_choice);
}

void Adapter::settle(DeploymentPtr home) {
  const std::lock_guard lock(mutex_);
  settle_locked(std::move(home));
}

void Adapter::settle_for_now(DeploymentPtr home, const DeploymentPtr& failed,
                             placement::MemoryFit fit) {
  const std::lock_guard lock(mutex_);
  settle_locked(std::move(home));
  refit_ = Refit{failed, std::move(fit)};
}

bool Adapter::retreat_from(const Deployment& failed) {
  const std::lock_guard lock(mutex_);
  if (&failed == home_->deployment.get()) return false;
  if (&failed != current_->deployment.get()) return true;
  log_warning("the model is back on its plan for good, since the work that had moved has failed");
  ++settlements_;
  follows_speeds_ = false;
  trial_.reset();
  current_ = home_;
  serve_(home_->deployment, false);
  return true;
}

void Adapter::settle_locked(DeploymentPtr home) {
  ++settlements_;
  trial_.reset();
  refit_.reset();
  slowdowns_.clear();
  follows_speeds_ = may_move(*home, compiler_.config());
  readings_for_a_change_ = kReadingsForAChange;
  readings_for_a_return_ = kReadingsForAReturn;
  calm_readings_ = 0;
  current_ = home_ = std::make_shared<Watched>(home, slowdowns_);
  serve_(std::move(home), true);
}

void Adapter::watch(const Deployment& deployment, const graph::Sizes& sizes,
                    const std::function<void(std::vector<double>*)>& run) {
  const unsigned in_flight = ++in_flight_;
  std::vector<double> partitions;
  double whole_ns = 0;
  try {
    whole_ns = time_ns([&] { run(&partitions); });
  } catch (...) {
    --in_flight_;
    throw;
  }
  // A request may have begun alone, and been joined since.
  const std::uint64_t kind =
      placement::kind_of_request(sizes.symbols(), std::max(in_flight, in_flight_--));
  const std::lock_guard lock(mutex_);
  if (&deployment != current_->deployment.get()) return;
  if (refit_) return refit();
  if (follows_speeds_) record(kind, partitions, whole_ns);
}

void Adapter::record(std::uint64_t kind, const std::vector<double>& partitions, double whole_ns) {
  std::vector<double> times(current_->watch.devices().size() + 1);
  for (std::size_t i = 0; i < partitions.size(); ++i)
    times[current_->device_of_partition[i]] += partitions[i];
  times.back() = whole_ns;
  // Compiling takes cores, and would look like a change of its own.
  const bool ends_a_reading = !is_preparing_ && current_->watch.record(kind, times);
  if (trial_) return judge_trial(kind, whole_ns);
  if (ends_a_reading) consider_a_move();
}

void Adapter::consider_a_move() {
  constexpr double kLeastImbalance = 1.2;
  constexpr double kLeastLoss = 1.15;
  if (!current_->watch.take_change(readings_for_a_change_)) {
    ++calm_readings_;
    // A device that has lost its work shows no recovery, unless it is tried.
    if (current_ != home_ && calm_readings_ >= readings_for_a_return_) {
      readings_for_a_return_ =
          std::min(2 * readings_for_a_return_, kMostPatience * kReadingsForAReturn);
      start_trial(home_);
    } else if (calm_readings_ % (kMostPatience * readings_for_a_change_) == 0) {
      readings_for_a_change_ = std::max(readings_for_a_change_ / 2, kReadingsForAChange);
    }
    return;
  }
  for (const auto& [device, slowdown] : current_->watch.slowdowns()) slowdowns_[device] = slowdown;
  log_debug(speeds_text(slowdowns_));
  readings_for_a_change_ =
      std::min(2 * readings_for_a_change_, kMostPatience * kReadingsForAChange);
  calm_readings_ = 0;
  if (imbalance(*home_->deployment->plan, slowdowns_) >= kLeastImbalance) {
    prepare_move(current_ != home_ || current_->watch.overall_slowdown() >= kLeastLoss);
  } else if (current_ != home_) {
    start_trial(home_);
  }
}

void Adapter::prepare_move(bool may_search) {
  const auto make = [this, may_search, home = home_->deployment, slowdowns = slowdowns_,
                     serving = current_->deployment->plan]() -> DeploymentPtr {
    const std::unique_ptr<Plan> moved = with_shares_moved(*home->plan, slowdowns);
    if (!moved && !may_search) return nullptr;
    std::optional<Deployment> made =
        compiler_.deploy_at_speeds(graph_, *home, slowdowns, moved.get(), *serving);
    return made ? std::make_shared<const Deployment>(*std::move(made)) : nullptr;
  };
  in_background(make, [this](DeploymentPtr made) {
    start_trial(std::make_shared<Watched>(std::move(made), slowdowns_));
  });
}

void Adapter::refit() {
  if (is_preparing_ || !refit_->failed.expired()) return;
  const auto make = [this, fit = std::move(refit_->fit)] {
    return std::make_shared<const Deployment>(compiler_.deploy_within(graph_, fit));
  };
  refit_.reset();
  in_background(make, [this](DeploymentPtr made) { settle_locked(std::move(made)); });
}

void Adapter::in_background(std::function<DeploymentPtr()> make,
                            std::function<void(DeploymentPtr)> adopt) {
  is_preparing_ = true;
  jobs_.post([this, maker = std::move(make), adopter = std::move(adopt), then = settlements_] {
    DeploymentPtr made;
    const std::lock_guard one_at_a_time(compiling_);
    try {
      throw_if_cancelled();
      made = maker();
    } catch (const std::exception& error) {
      // What is serving goes on.
      log_debug(fmt::format("the layers stay where they are: {}", error.what()));
    }
    const std::lock_guard lock(mutex_);
    is_preparing_ = false;
    if (made && then == settlements_) adopter(std::move(made));
  });
}

void Adapter::start_trial(WatchedPtr challenger) {
  trial_ = Trial{std::exchange(current_, std::move(challenger))};
  serve_(current_->deployment, false);
}

void Adapter::judge_trial(std::uint64_t kind, double whole_ns) {
  constexpr std::size_t kMostUnmatched = 32;
  constexpr std::size_t kTrialReadings = 5;
  constexpr double kClearLoss = 1.3;
  constexpr double kMostToWin = 0.97;
  Trial& trial = *trial_;
  const std::optional<double> expected = trial.incumbent->watch.expected_ns(kind);
  trial.unmatched = expected ? 0 : trial.unmatched + 1;
  // The first request finds cold caches.
  if (std::exchange(trial.is_warm, true) && expected) {
    trial.taken_ns += whole_ns;
    trial.expected_ns += *expected;
  }
  if (trial.taken_ns >= placement::SpeedWatch::kReadingNs)
    trial.ratios.push_back(std::exchange(trial.taken_ns, 0) / std::exchange(trial.expected_ns, 0));

  if (trial.ratios.size() >= 2 && std::ranges::min(trial.ratios) > kClearLoss) {
    end_trial(false);
  } else if (trial.ratios.size() == kTrialReadings) {
    end_trial(median(trial.ratios) < (current_ == home_ ? 1 : kMostToWin));
  } else if (trial.unmatched == kMostUnmatched) {
    end_trial(current_ != home_);  // No such requests came again, so the prediction decides.
  }
}

void Adapter::end_trial(bool has_won) {
  WatchedPtr loser = std::move(trial_->incumbent);
  trial_.reset();
  calm_readings_ = 0;
  if (!has_won) {
    current_.swap(loser);
    serve_(current_->deployment, false);
  } else if (current_ == home_) {
    readings_for_a_return_ = kReadingsForAReturn;
    log_info("the model is back on its plan");
  } else {
    log_info(fmt::format("work has moved between devices, since {}", speeds_text(slowdowns_)));
  }
  // Freeing a deployment can take as long as a request.
  jobs_.post([dropped = std::move(loser)] {});
}

}  // namespace tandem
