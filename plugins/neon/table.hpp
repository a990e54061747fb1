// The kernels for AArch64's Advanced SIMD, which every such processor has.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::neon {

extern const simd::Kernels kNeon;

}  // namespace tandem::neon
