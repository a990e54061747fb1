// What a TFLite file says about its pictures and its results.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tandem/network.hpp>
#include <vector>

#include "io/preprocess.hpp"

namespace tandem::io {

/// The places among a network's outputs of the results of TFLite_Detection_PostProcess.
struct DetectorOutputs {
  std::size_t boxes = 0;
  std::size_t classes = 0;
  std::size_t scores = 0;
  std::size_t count = 0;
  std::size_t class_count = 0;
  std::size_t rows_a_box = 1;
};

struct Metadata {
  std::optional<Preprocessing> preprocessing;  ///< For the first input.
  /// By the place of an output that holds a score for each class, or the numbers of classes.
  std::map<std::size_t, std::vector<std::string>> labels;
  std::optional<DetectorOutputs> detector;
};

/// Of what remains in `network`, which was loaded from the file with this signature. It is empty
/// for another format. A model runs without its metadata, so damage to that is only a warning.
Metadata read_metadata(const std::filesystem::path& file, const std::string& signature,
                       const Network& network);

}  // namespace tandem::io
