// RoiAlign, with the channels of a pixel as one vector.
#pragma once

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// The images and the output are matrices of pixels. The boxes and their int64 image numbers are
/// dense.
void add_roi_align(Schedule& schedule, const sdk::Node& node, const View& images, Place boxes,
                   Place image_numbers, const View& output);

}  // namespace tandem::simd
