// The precisions that save the most time for the error that they add.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace tandem::placement {

/// A product, with the layers that follow from it.
struct PrecisionCosts {
  struct Option {
    double time = 0;
    std::optional<double> error;  ///< Of the outputs, with this alone. Unset if it is no option.
  };

  std::vector<Option> options;  ///< By precision, with float32 first.
  double change_time = 0;       ///< If its precision is not that of the one before.
};

/// A precision's number for each.
using PrecisionChoice = std::vector<std::size_t>;

/// Choices from the fastest to the most exact, each the fastest for its predicted error. Errors are
/// taken to be independent, so their squares add up.
std::vector<PrecisionChoice> precision_ladder(const std::vector<PrecisionCosts>& layers);

}  // namespace tandem::placement
