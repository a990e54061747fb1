// A second placement for the small end of a range of sizes, where a GPU's fixed costs outweigh its
// speed.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/sizes.hpp"
#include "placement/planner.hpp"

namespace tandem::placement {

/// One request's sizes.
struct Rung {
  graph::Sizes sizes;
  std::vector<graph::GivenInput> inputs;
  std::size_t elements = 0;  ///< Of all the caller's inputs.
};

/// Plans again at the first of the rising `ladder`. If that gives another placement which is faster
/// there, it adds that to the decision, for the sizes up to where the decision's own overtakes it.
/// The last rung is the graph's sample.
void plan_for_small_inputs(Decision& decision, const graph::Graph& graph,
                           const std::vector<Rung>& ladder, const Config& config,
                           backends::Registry& registry);

}  // namespace tandem::placement
