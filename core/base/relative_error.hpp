// How far a result is from the one that was expected.
#pragma once

#include <tandem/tensor.hpp>

namespace tandem {

/// For tensors of one shape. Infinite where only one side is a number.
double relative_l2_error(const Tensor& actual, const Tensor& expected);

}  // namespace tandem
