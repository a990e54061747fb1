// Runs a schedule on the host's threads, with one fork and join for the whole partition.
#pragma once

#include <memory>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>

#include "simd/runtime/constants.hpp"
#include "simd/runtime/schedule.hpp"
#include "simd/runtime/scratch_pool.hpp"

namespace tandem::simd {

/// Lowers a program's graph in another shape. Each instance calls a copy of its own, and gives
/// back the schedule that its last call returned, if it did.
using Relower =
    std::function<Schedule(const sdk::Graph&, const Constants&, std::optional<Schedule> earlier)>;

/// Without `relower`, the program has only the schedule's shape.
std::unique_ptr<sdk::Program> make_program(Schedule schedule, Constants constants, Relower relower,
                                           sdk::Host host, ScratchPool& pool);

}  // namespace tandem::simd
