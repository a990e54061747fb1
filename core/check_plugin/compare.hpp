// Judging an output against the reference's.
#pragma once

#include <tandem/tensor.hpp>

#include "check_plugin/trial.hpp"

namespace tandem::check {

/// Throws an Error that counts the wrong or unwritten elements and shows the first.
void compare(const Trial& trial, const Tensor& actual, const Tensor& expected);

}  // namespace tandem::check
