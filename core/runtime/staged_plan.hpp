// The plans of a model's stages, shown and saved as one.
#pragma once

#include <functional>
#include <tandem/plan.hpp>

#include "graph/stages.hpp"

namespace tandem {

/// `plan_of` gives null for a graph that has no plan yet. Each host layer is a partition.
Plan join_plans(const graph::Procedure& procedure,
                const std::function<const Plan*(const graph::Stage&)>& plan_of);

}  // namespace tandem
