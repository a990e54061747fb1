// The planner's stopwatch: real runs, with `filler` in each input element.
// Results are in nanoseconds.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "execute/executor.hpp"
#include "placement/cost_model.hpp"

namespace tandem::placement {

using Executors = std::vector<std::shared_ptr<execute::Executor>>;
using StepsByDevice = std::map<partition::DevicePtr, std::vector<backends::StepTime>>;

/// The median time of each step on each device, with the whole graph's node numbers. A layer that a
/// plugin left out of its steps is in one that takes no time.
StepsByDevice time_steps(execute::Executor& executor, int filler);

/// The median of a short burst of runs. `sizes` is as for Executor::run.
double time_latency(execute::Executor& executor, int filler, const graph::Sizes* sizes = nullptr);

/// The time between finished requests, with all of these kept busy at once.
double time_period(const Executors& executors, int filler);

CostModel::Device time_links(backends::Device& device, backends::ThreadPool& threads);

}  // namespace tandem::placement
