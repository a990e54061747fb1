// GEMMs as sums of outer products, on the Scalable Matrix Extension.
#pragma once

#include "simd/runtime/schedule.hpp"

namespace tandem::neon {

/// Only with vectors of 512 bits, for which the kernels are written.
bool has_sme2();

/// Replaces the GEMMs in float32, 16 bits and 8 bits.
void use_sme2(simd::KernelSet& set);

}  // namespace tandem::neon
