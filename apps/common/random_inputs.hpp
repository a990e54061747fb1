// Inputs for a run that was given none.
#pragma once

#include <tandem/network.hpp>
#include <vector>

namespace tandem::app {

/// The same random numbers from -1 to 1 each time, and zeros for integers.
std::vector<Tensor> random_inputs(const Network& network);

}  // namespace tandem::app
