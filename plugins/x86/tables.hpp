// The kernels for each x86 instruction set. Each table's file is built for that set.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::x86 {

extern const simd::Kernels kAvx512;
extern const simd::Kernels kAvx2;
extern const simd::Kernels kSse2;

}  // namespace tandem::x86
