// Depthwise convolutions of 3x3 taps in float32, with their loads scheduled for the core.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::neon {

/// Does nothing, and gives false, for any other window.
bool try_depthwise_row(const simd::WindowRow& row);

}  // namespace tandem::neon
