// Other ways to compute a convolution. Which is faster is the planner's question.
#pragma once

#include <functional>
#include <vector>

#include "gpu/steps.hpp"

namespace tandem::gpu {

struct AlgorithmQuestions {
  /// Whether a step is to do without its hinted method.
  std::function<bool(const Step&)> ignores_method;
  /// Whether a transform, 36 products and another transform are to replace a convolution.
  std::function<bool(const Step&, const std::vector<Step>& winograd)> wants_winograd;
  /// Whether one step is to replace a depthwise convolution and the pointwise one that reads it.
  std::function<bool(const Step& fused, const Step& depthwise, const Step& pointwise)> wants_fused;
};

/// Offers each rewrite that the kernels can compute, and makes those that are wanted.
void rewrite_convolutions(Steps& steps, const AlgorithmQuestions& questions);

}  // namespace tandem::gpu
