// Timing one run after another.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/reports.hpp"

namespace tandem::app {

/// Until either limit is reached. Returns the milliseconds of each run.
inline std::vector<double> time_runs(const std::function<void()>& run, std::optional<unsigned> runs,
                                     std::optional<double> seconds) {
  std::vector<double> times;
  const Stopwatch total;
  while (!runs || times.size() < *runs) {
    const Stopwatch one;
    run();
    times.push_back(one.milliseconds());
    if (seconds && total.milliseconds() >= 1000 * *seconds) break;
  }
  return times;
}

}  // namespace tandem::app
