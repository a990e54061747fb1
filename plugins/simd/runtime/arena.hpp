// Lays temporaries out in one block, so that those whose lives do not overlap share memory.
#pragma once

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// Sets each temporary's position, and returns the floats that they need together.
size_t plan_arena(Schedule& schedule);

}  // namespace tandem::simd
