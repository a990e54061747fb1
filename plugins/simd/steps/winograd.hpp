// Convolution by Winograd's algorithm: any one-dimensional transform down, and any across.
#pragma once

#include "simd/steps/gemm.hpp"
#include "simd/steps/winograd_plan.hpp"

namespace tandem::simd {

void add_winograd(Schedule& schedule, const WinogradPlan& plan, ConvolutionShape shape, View image,
                  const Filter& filter);

}  // namespace tandem::simd
