// Choosing how a graph runs: by a saved plan, by the order of the devices, or by measured cost.
#pragma once

#include <memory>
#include <tandem/config.hpp>
#include <tandem/plan.hpp>
#include <vector>

#include "backends/registry.hpp"
#include "execute/executor.hpp"

namespace tandem::planner {

/// One way through the devices for a whole request.
struct Placement {
  std::vector<plan::Choice> choices;
  plan::Schedule schedule;
  std::shared_ptr<execute::Executor> executor;  ///< If measuring has compiled it already.
};

struct Decision {
  Plan plan;
  std::vector<Placement> placements;  ///< The plan's own, then its replicas.
};

Decision decide(const graph::Graph& graph, const Config& config, backends::Registry& registry);

}  // namespace tandem::planner
