// Inputs for a run that was given none.
#pragma once

#include <tandem/network.hpp>
#include <vector>

namespace tandem::app {

constexpr bool holds_floats(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBfloat16 || type == DataType::kFloat32 ||
         type == DataType::kFloat64;
}

/// The same random numbers from -1 to 1 each time, and zeros for integers.
std::vector<Tensor> random_inputs(const Network& network);

}  // namespace tandem::app
