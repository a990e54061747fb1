// Plans as text, for users' files and for the cache.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tandem/plan.hpp>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::placement {

/// In a plan, the device of a layer that the host runs. A file leaves such layers out.
constexpr std::string_view kHost = "host";

/// For each node a device's name or shares in their notation, or "" where a plan gives none.
using DeviceNames = std::vector<std::string>;

struct SavedPlan {
  std::vector<DeviceNames> placements;
  std::optional<Plan::SmallInputs> small_inputs;
  std::vector<Plan::Candidate> candidates;
  /// Layers that the plan places, but which are gone or now run within another.
  std::set<std::string> lapsed;
};

std::string plan_text(const Plan& plan);

/// Throws, naming a layer, if the plan is for another model. `name` is for messages.
SavedPlan parse_plan(const std::string& name, std::string_view text, const graph::Graph& graph);

/// For a plan that is known to be this model's, however few layers the graph shares with it.
SavedPlan carry_plan(const std::string& name, std::string_view text, const graph::Graph& graph);

/// For each placement of a plan, the device of each layer that it names.
using PlanEntries = std::vector<std::map<std::string, std::string>>;
PlanEntries entries_of_plan(const std::string& name, std::string_view text);

/// The checks of parse_plan, as far as a model file's layers allow them while there is no graph.
/// Gives the devices that the plan names.
std::set<std::string> check_plan(const std::string& name, std::string_view text,
                                 const std::vector<std::string>& layers);

}  // namespace tandem::placement
