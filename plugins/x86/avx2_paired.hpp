// The paired GEMM on AVX2.
#pragma once

#include "simd/kernels/paired_kernels.hpp"

namespace tandem::x86 {

extern const simd::PairedKernels kAvx2Paired;

}  // namespace tandem::x86
