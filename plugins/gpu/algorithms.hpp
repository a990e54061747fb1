// Other ways to compute a convolution. Which is faster is the planner's question.
#pragma once

#include <optional>
#include <vector>

#include "gpu/steps.hpp"

namespace tandem::gpu {

/// A product with `may_use_winograd` as a transform, 36 products, and another transform.
std::vector<Step> as_winograd(Steps& steps, const Step& convolution);

/// One step for a depthwise convolution and the pointwise one that alone reads it, if the kernels
/// can do that.
std::optional<Step> fuse_depthwise(const Steps& steps, const Step& depthwise,
                                   const Step& pointwise);

}  // namespace tandem::gpu
