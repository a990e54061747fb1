// The search for a plan in which devices share layers.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "placement/plan_file.hpp"
#include "placement/planner.hpp"
#include "placement/timing.hpp"

namespace tandem::placement {

struct Sharer {
  std::string name;
  CostModel::Device links;
  std::vector<double> layer_ns;  ///< kNever for a layer that it may not have.
  /// Turns the sum of its steps' times into the time of a run that is not profiled.
  double step_scale = 1;
};

/// How the search tries a plan out.
struct ShareTrials {
  struct Timing {
    StepsByDevice steps;
    double whole_ns = 0;
  };

  std::function<Placement(const DeviceNames&)> arrange;
  /// Compiles and runs it. Unset once nothing more may be measured.
  std::function<std::optional<Timing>(Placement&)> time;
};

struct SharedPlan {
  Placement placement;
  Plan::Candidate report;
};

/// Up to three, to be timed in turns. It times nothing unless the devices' costs promise a clear
/// gain over `alone`, which is the best placement on one device and takes `alone_ns`.
std::vector<SharedPlan> search_shares(const graph::Graph& graph, std::vector<Sharer> devices,
                                      const std::vector<partition::Choice>& alone, double alone_ns,
                                      const ShareTrials& trials);

}  // namespace tandem::placement
