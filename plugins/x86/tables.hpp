// The kernels for each x86 instruction set. Each table's file is built for that set.
#pragma once

#include "simd/kernels/block_kernels.hpp"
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
extern const simd::BlockKernels kVnniBlocks;
extern const simd::BlockKernels kAvxVnniBlocks;
extern const simd::BlockKernels kAvx2Blocks;
extern const simd::BlockKernels kSse2Blocks;

}  // namespace tandem::x86
