// Where the time of a run goes.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <tandem/model.hpp>
#include <vector>

namespace tandem {

struct StepProfile {
  std::string device;
  std::vector<std::string> layers;  ///< Fused into one step; none for a transfer or new layout.
  std::string method;
  double nanoseconds = 0;
  double work = 0;  ///< Arithmetic operations of those layers, done the plain way.
  /// On the steady clock. Within a partition, steps are taken to follow each other without gaps.
  double start_ns = 0;
};

/// Runs the model once to warm it up, and then times a second run.
TANDEM_API std::vector<StepProfile> profile(const Model& model, const std::vector<Tensor>& inputs);

/// Times one run into the caller's tensors, with partitions overlapping as usual. A partition whose
/// plugin does not time its steps is a single step. `replica` counts the plan's own placement as 0.
/// Safe from several threads.
TANDEM_API std::vector<StepProfile> profile(const Model& model, std::span<const Tensor> inputs,
                                            std::span<Tensor> outputs, std::size_t replica = 0);

}  // namespace tandem
