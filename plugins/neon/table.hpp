// The kernels for AArch64's Advanced SIMD and its extensions. Each table's file is built for its
// own.
#pragma once

#include "simd/kernels/block_kernels.hpp"
#include "simd/kernels/integer_kernels.hpp"

namespace tandem::neon {

extern const simd::Kernels kNeon;
extern const simd::HalfKernels kFp16;
extern const simd::HalfKernels kBf16;
extern const simd::IntegerKernels kNeonBytes;
extern const simd::IntegerKernels kDot;
extern const simd::IntegerKernels kI8mm;
extern const simd::BlockKernels kNeonBlocks;
extern const simd::BlockKernels kDotBlocks;
extern const simd::BlockKernels kI8mmBlocks;

/// For all the tables whose processors have dot products.
void depthwise_by_dots(const simd::ByteColumns& row, const simd::DepthwiseWeights& weights);

}  // namespace tandem::neon
