#include "placement/trials.hpp"

#include <algorithm>
#include <utility>

#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "placement/shared_layers.hpp"

namespace tandem::placement {
namespace {

constexpr double kHopeless = 1.5;
constexpr int kTimingRounds = 3;
// Shared layers wait for the slower device at each meeting, so their times vary more.
constexpr int kRoundsWithSharedLayers = 7;
// Inputs are all zeros, which suit an index, and failing that all ones, which suit a divisor.
constexpr int kLastFiller = 1;

}  // namespace

Trials::Trials(const graph::Graph& graph, const Config& config, const Precedent& precedent,
               backends::Registry& registry)
    : graph_(graph),
      config_(config),
      precedent_(precedent),
      registry_(registry),
      deadline_(now_ns() + config.planning_seconds * 1e9) {}

bool Trials::model_runs() const { return filler_ <= kLastFiller; }

bool Trials::may_measure() {
  throw_if_cancelled();
  if (!precedent_.may_measure || !model_runs()) return false;
  if (now_ns() < deadline_) return true;
  if (!std::exchange(ran_out_of_time_, true)) {
    log_warning(
        fmt::format("planning has used its {} s, and goes on with estimates; "
                    "planning_seconds allows more",
                    config_.planning_seconds));
  }
  return false;
}

template <class Time>
auto Trials::on_made_up_inputs(const Time& time) -> std::optional<decltype(time(0))> {
  std::string cause;
  for (; model_runs(); ++filler_) {
    try {
      return time(filler_);
    } catch (const Cancelled&) {
      throw;
    } catch (const backends::DeviceFailure& failure) {
      // A plugin may refuse its data with the general status. If the fault is the device's after
      // all, the first request shows that.
      if (failure.status != TANDEM_FAILED) throw;
      cause = failure.what();
    } catch (const Error& error) {
      cause = error.what();
    }
  }
  log_warning(
      fmt::format("planning goes on with estimates, since the model does not run on the inputs "
                  "that were made up to time it ({}); pins or a saved plan can choose instead",
                  cause));
  return std::nullopt;
}

Executors Trials::compile(Candidate& candidate) const {
  // Most splits are tried once, and each would put its own share of the weights in the cache.
  std::optional<backends::WeightCache::Pause> pause;
  if (!candidate.is_single) pause.emplace();
  Executors executors;
  for (Placement& placement : candidate.placements) {
    executors.push_back(placement.compiled(graph_, registry_));
    if (precedent_.conditions.is_memory_short()) placement.executor.reset();
  }
  return executors;
}

StepsByDevice Trials::time_steps_of(Candidate& candidate) {
  const Executors executors = compile(candidate);
  const auto steps =
      on_made_up_inputs([&](int filler) { return time_steps(*executors[0], filler); });
  return steps_of_whole_layers(steps.value_or(StepsByDevice{}), candidate.placements[0]);
}

std::optional<double> Trials::time_whole_runs(Candidate& candidate) {
  const Executors executors = compile(candidate);
  return on_made_up_inputs([&](int filler) {
    return config_.goal == Goal::kThroughput ? time_period(executors, filler)
                                             : time_latency(*executors[0], filler);
  });
}

std::optional<ShareTrials::Timing> Trials::time_parts(Placement& shared) {
  if (!may_measure()) return std::nullopt;
  Candidate trial{.placements = {shared}};
  Executors executors;
  try {
    executors = compile(trial);
  } catch (const backends::DeviceFailure& failure) {
    // Parts can need more than the whole layers that were found to fit.
    if (failure.status != TANDEM_OUT_OF_MEMORY) throw;
    return std::nullopt;
  }
  execute::Executor& executor = *executors[0];
  shared.executor = trial.placements[0].executor;
  return on_made_up_inputs([&](int filler) {
    return ShareTrials::Timing{time_steps(executor, filler), time_latency(executor, filler)};
  });
}

void Trials::time_in_rounds(std::vector<Candidate>& candidates) {
  double best = kNever;
  const bool has_shared_layers = std::ranges::any_of(
      candidates, [](const Candidate& candidate) { return bool{candidate.placements[0].parts}; });
  const int rounds = has_shared_layers ? kRoundsWithSharedLayers : kTimingRounds;
  for (int round = 0; round < rounds; ++round) {
    for (Candidate& candidate : candidates) {
      auto& measured = candidate.report.measured_ms;
      // One slow timing against a good prediction may have been a disturbance.
      const double hope = std::min(measured.value_or(kNever), candidate.report.predicted_ms);
      if (round != 0 && hope > kHopeless * best) continue;
      if (!may_measure()) return;
      if (round == 0) log_info("planning: timing " + candidate.report.description);
      const std::optional<double> timing = time_whole_runs(candidate);
      if (!timing) return;
      candidate.timings.push_back(*timing);
      measured = median(candidate.timings) / 1e6;
      best = std::min(best, *measured);
    }
  }
}

}  // namespace tandem::placement
