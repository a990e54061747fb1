// Turns a partition into a schedule: decides where each tensor lies, and which step computes it.
#pragma once

#include <tandem/sdk/graph.hpp>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

void lower(const sdk::Graph& graph, bool allow_winograd, Schedule& schedule);

}  // namespace tandem::simd
