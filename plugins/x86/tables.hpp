// The kernels for each x86 instruction set. Each table's file is built for that set.
#pragma once

#include "simd/kernels/integer_kernels.hpp"

namespace tandem::x86 {

extern const simd::Kernels kAvx512;
extern const simd::Kernels kAvx2;
extern const simd::Kernels kSse2;
extern const simd::HalfKernels kAmxBf16;
extern const simd::HalfKernels kBf16;
extern const simd::IntegerKernels kAmxBytes;
extern const simd::IntegerKernels kVnni;
extern const simd::IntegerKernels kAvxVnni;
extern const simd::IntegerKernels kAvx2Bytes;
extern const simd::IntegerKernels kSse2Bytes;

}  // namespace tandem::x86
