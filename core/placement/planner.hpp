// Choosing how a graph runs: by a saved plan, by the order of the devices, or by measured cost.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tandem/config.hpp>
#include <tandem/plan.hpp>
#include <vector>

#include "backends/registry.hpp"
#include "execute/executor.hpp"
#include "placement/conditions.hpp"

namespace tandem::placement {

/// One way through the devices for a whole request.
struct Placement {
  std::vector<partition::Choice> choices;
  partition::Partitioning schedule;
  std::shared_ptr<execute::Executor> executor;  ///< If measuring has compiled it already.
  /// What the schedule is of, if layers are shared. The choices are for the whole layers.
  std::shared_ptr<const graph::Graph> parts{};

  const std::shared_ptr<execute::Executor>& compiled(const graph::Graph& graph,
                                                     backends::Registry& registry);
};

struct Decision {
  Plan plan;
  std::vector<Placement> placements;  ///< The plan's own, then its replicas.
  std::optional<Placement> small_inputs;
};

/// What is settled before a graph is planned.
struct Precedent {
  std::string_view saved_plan;  ///< The content of the config's plan file, if it has one.
  /// The plan for another graph of the same model. It is followed by the layers' names.
  const Plan* earlier = nullptr;
  /// Or else a choice goes by the cached costs and the plugins' estimates.
  bool may_measure = true;
  Conditions conditions{};
};

Decision decide(const graph::Graph& graph, const Config& config, const Precedent& precedent,
                backends::Registry& registry);

/// Empty if there is no cache.
std::filesystem::path planner_cache_folder(const backends::Registry& registry);

/// Calls `place_and_compile` again each time that a device declines layers which it had accepted.
template <class Function>
auto again_after_refusals(const Function& place_and_compile) {
  for (std::set<std::string> seen;;) {
    try {
      return place_and_compile();
    } catch (const backends::LateRefusal& refusal) {
      if (!seen.insert(refusal.what()).second) throw;
    }
  }
}

}  // namespace tandem::placement
