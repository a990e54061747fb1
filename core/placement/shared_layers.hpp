// From choices that share layers between devices to a schedule of their parts.
#pragma once

#include <vector>

#include "placement/planner.hpp"
#include "placement/timing.hpp"

namespace tandem::placement {

/// Divides the shared layers, if there are any, and partitions the result. A part that its device
/// declines goes to another, with a warning.
Placement arrange(const graph::Graph& graph, std::vector<partition::Choice> choices,
                  const Config& config, backends::Registry& registry);

/// Those of the placement's steps that are of whole layers, with the layers' own numbers.
StepsByDevice steps_of_whole_layers(StepsByDevice steps, const Placement& placement);

/// The same graph for its sample sizes alone. Dividing that one records no guard.
graph::Graph at_sample_sizes(graph::Graph graph);

}  // namespace tandem::placement
