#include "placement/small_inputs.hpp"

#include <charconv>
#include <cmath>

#include "backends/disk_cache.hpp"
#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "placement/placer.hpp"
#include "placement/plan_file.hpp"
#include "placement/timing.hpp"

namespace tandem::placement {
namespace {

// A second set of programs is not worth a gain within the noise of a short timing.
constexpr double kLeastGainForSmall = 1.05;

DeviceNames device_names(const Plan& plan) {
  DeviceNames names;
  names.reserve(plan.layers.size());
  for (const Plan::Layer& layer : plan.layers) names.push_back(placement_text(layer));
  return names;
}

/// Infinite if it does not run at those sizes, on inputs of all zeros or all ones.
double latency_at(execute::Executor& executor, const graph::Sizes& sizes) {
  for (const int filler : {0, 1}) {
    try {
      return time_latency(executor, filler, &sizes);
    } catch (const Cancelled&) {
      throw;
    } catch (const backends::DeviceFailure& failure) {
      if (failure.status != TANDEM_FAILED) throw;
      log_debug(failure.what());
    } catch (const Error& error) {
      log_debug(error.what());
    }
  }
  return kNever;
}

/// The most input elements for which `small` is the faster, or 0.
std::size_t time_crossover(const graph::Graph& graph, execute::Executor& small,
                           execute::Executor& large, const std::vector<Rung>& ladder) {
  log_info("planning: timing the placements for small and for large inputs");
  const auto program = execute::size_program(graph, {&small, &large});
  const auto small_wins = [&](const Rung& rung, double gain) {
    const std::optional<graph::Sizes> sizes = program->evaluate(rung.inputs);
    return sizes && latency_at(small, *sizes) * gain < latency_at(large, *sizes);
  };
  if (!small_wins(ladder[0], kLeastGainForSmall)) return 0;
  std::size_t won = 0;
  std::size_t lost = ladder.size() - 1;
  while (lost - won > 1) {
    const std::size_t middle = (won + lost) / 2;
    (small_wins(ladder[middle], 1) ? won : lost) = middle;
  }
  return static_cast<std::size_t>(std::sqrt(static_cast<double>(ladder[won].elements) *
                                            static_cast<double>(ladder[lost].elements)));
}

}  // namespace

void plan_for_small_inputs(Decision& decision, const graph::Graph& graph,
                           const std::vector<Rung>& ladder, const Config& config,
                           backends::Registry& registry) {
  const bool was_timed =
      decision.plan.candidates.size() > 1 && decision.plan.candidates[0].measured_ms.has_value();
  if (ladder.size() < 2 || !was_timed || config.goal != Goal::kLatency) return;
  const Plan at_smallest =
      decide(graph::fixed_at(graph, ladder[0].sizes), config, {}, registry).plan;
  Decision small = decide(graph, config, {.earlier = &at_smallest}, registry);
  if (device_names(small.plan) == device_names(decision.plan)) return;

  // The plans' texts hold their timings, so this entry lasts as long as theirs.
  std::string key = plan_text(at_smallest) + plan_text(decision.plan);
  for (const Rung& rung : ladder) key += fmt::format(" {}", rung.elements);
  key = "crossover 1 " + digest(key);
  const std::filesystem::path folder = planner_cache_folder(registry);
  const std::string cached = backends::load_cached(folder, key).value_or("");
  std::size_t most = 0;
  if (std::from_chars(cached.data(), cached.data() + cached.size(), most).ec != std::errc()) {
    most = time_crossover(graph, *small.placements[0].compiled(graph, registry),
                          *decision.placements[0].compiled(graph, registry), ladder);
    backends::store_cached(folder, key, std::to_string(most));
    // Timing left them at other sizes, and with the memory for those.
    small.placements[0].executor.reset();
    decision.placements[0].executor.reset();
  }
  if (most == 0) return;
  decision.plan.small_inputs = {most, device_names(small.plan)};
  decision.small_inputs = std::move(small.placements[0]);
}

}  // namespace tandem::placement
