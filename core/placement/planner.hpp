// Choosing how a graph runs: by a saved plan, by the order of the devices, or by measured cost.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tandem/config.hpp>
#include <tandem/plan.hpp>
#include <vector>

#include "backends/registry.hpp"
#include "execute/executor.hpp"

namespace tandem::placement {

/// One way through the devices for a whole request.
struct Placement {
  std::vector<partition::Choice> choices;
  partition::Schedule schedule;
  std::shared_ptr<execute::Executor> executor;  ///< If measuring has compiled it already.
};

struct Decision {
  Plan plan;
  std::vector<Placement> placements;  ///< The plan's own, then its replicas.
};

/// `saved_plan` is the content of the config's plan file, if it has one.
Decision decide(const graph::Graph& graph, const Config& config, std::string_view saved_plan,
                backends::Registry& registry);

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
