// Runs a schedule on the host's threads, with one fork and join for the whole partition.
#pragma once

#include <memory>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>

#include "simd/runtime/schedule.hpp"
#include "simd/runtime/scratch_pool.hpp"

namespace tandem::simd {

/// The schedule's constants must be loaded.
std::unique_ptr<sdk::Program> make_program(Schedule schedule, sdk::Host host, ScratchPool& pool);

}  // namespace tandem::simd
