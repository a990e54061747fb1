// The names and the ranking of a classifier's classes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <tandem/tensor.hpp>
#include <vector>

namespace tandem::io {

/// One name a line, and exactly `classes` of them are returned. Another count is an error, except
/// that ImageNet's background class is added or dropped, with a warning.
std::vector<std::string> load_labels(const std::filesystem::path& file, std::size_t classes);

/// The scores for each member of a batch: 1000 for Nx1000 and Nx1000x1x1. Zero if the shape is not
/// that of a classifier's output.
std::size_t class_count(const Shape& scores);

struct Prediction {
  std::size_t index = 0;
  float score = 0;
};

/// For each member of the batch, its best `count` classes. Ties go to the lower index, and a score
/// that is not a number comes last.
std::vector<std::vector<Prediction>> top_predictions(const Tensor& scores, std::size_t count);

}  // namespace tandem::io
