// Comparing results that hold NaNs, infinities, and numbers of every size.
#pragma once

#include "helpers.hpp"

namespace tandem::test {

/// Requires each element to be within `tolerance` of its own expected size, or within `floor`.
void check_each(const Tensor& actual, const Tensor& expected, double tolerance, double floor = 0);

/// Plants a NaN at the start of the first input's second half, which is often where a row or a
/// member of the batch begins. It must reach the results that depend on it, and no others.
void check_nans(const Network& network, const Config& config);

}  // namespace tandem::test
