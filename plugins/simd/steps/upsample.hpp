// Resize and transposed convolution. Their images are matrices of pixels.
#pragma once

#include <tandem/sdk/resize.hpp>
#include <vector>

#include "simd/steps/geometry.hpp"

namespace tandem::simd {

void add_resize(Schedule& schedule, const View& image, const std::vector<sdk::ResizeTap>& rows,
                const std::vector<sdk::ResizeTap>& columns, const View& output);

/// The weights have the operator's axes. The destination has no addend.
void add_transposed_convolution(Schedule& schedule, const ConvolutionShape& shape,
                                const View& image, const View& weights,
                                const Destination& destination);

}  // namespace tandem::simd
