// A convolution as one GEMM for each tap, over just the pixels for which that tap is not padding.
#pragma once

#include "simd/steps/gemm.hpp"

namespace tandem::simd {

/// Whether much of its windows is padding, as with a large dilation or on a tiny image.
bool suits_taps(const ConvolutionShape& shape);

/// It packs the weights as add_convolution does, so each shape can choose between the two.
void add_convolution_by_taps(Schedule& schedule, const ConvolutionShape& shape, View image,
                             const Filter& filter);

}  // namespace tandem::simd
