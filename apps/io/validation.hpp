// A classifier's accuracy over labelled pictures.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <tandem/model.hpp>
#include <vector>

#include "io/preprocess.hpp"
#include "io/sample_list.hpp"

namespace tandem::io {

struct Accuracy {
  std::size_t scored = 0;
  std::size_t top1 = 0;
  std::size_t top5 = 0;
  std::vector<std::filesystem::path> unreadable;  ///< These are not among the scored.
};

/// Runs the model a batch at a time. An unreadable picture is logged and passed over; it is an
/// error if all are. `progress` gets the number of samples done so far.
Accuracy measure_accuracy(const Model& model, std::span<const Sample> samples,
                          const Preprocessing& preprocessing,
                          const std::function<void(std::size_t)>& progress = {});

}  // namespace tandem::io
