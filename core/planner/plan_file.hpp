// Plans as text, for users' files and for the cache.
#pragma once

#include <string>
#include <string_view>
#include <tandem/plan.hpp>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::planner {

/// A device's name for each node.
using DeviceNames = std::vector<std::string>;

struct SavedPlan {
  std::vector<DeviceNames> placements;
  std::vector<Plan::Candidate> candidates;
};

std::string plan_text(const Plan& plan);

/// Throws, naming a layer, if the plan is for another model. `name` is for messages.
SavedPlan parse_plan(const std::string& name, std::string_view text, const graph::Graph& graph);

}  // namespace tandem::planner
