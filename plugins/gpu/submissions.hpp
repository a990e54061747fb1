// Cutting a plan into submissions so short that the operating system takes none for a hung one.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <vector>

#include "gpu/plan.hpp"

namespace tandem::gpu {

/// Some or all of a launch's work-groups.
struct LaunchPart {
  std::size_t launch;
  int first_group;
  int groups;
  double work;  ///< An estimate, in multiply-adds.
};

/// In order. Each part is within Limits::submission_work, unless it is a single work-group.
std::vector<LaunchPart> cut_launches(std::span<const Launch> launches, const Limits& limits);

/// The parts of one launch.
std::span<const LaunchPart> parts_of(std::span<const LaunchPart> parts, std::size_t launch);

/// Adds up the work that has been queued and not yet submitted.
class Backlog {
 public:
  explicit Backlog(const Limits& limits) : most_(static_cast<double>(limits.submission_work)) {}

  /// Counts the part in. If this returns true, what came before it must be submitted first.
  bool overflows_with(const LaunchPart& part) {
    const bool overflows = work_ > 0 && work_ + part.work > most_;
    work_ = (overflows ? 0 : work_) + part.work;
    return overflows;
  }

 private:
  double most_;
  double work_ = 0;
};

/// For a device whose own clock cannot be used: each launch's time in nanoseconds, over `repeats`
/// calls of enqueue(launch) and one of finish().
template <class Enqueue, class Finish>
std::vector<double> time_on_host(std::size_t launches, int repeats, Enqueue enqueue,
                                 Finish finish) {
  std::vector<double> times(launches);
  finish();
  for (std::size_t i = 0; i < launches; ++i) {
    const auto start = std::chrono::steady_clock::now();
    for (int repeat = 0; repeat < repeats; ++repeat) enqueue(i);
    finish();
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    times[i] = taken.count() / repeats;
  }
  return times;
}

}  // namespace tandem::gpu
