// A detector's results, as `tandem run` shows them.
#pragma once

#include <array>
#include <string>
#include <tandem/tensor.hpp>
#include <vector>

#include "common/json.hpp"
#include "io/metadata.hpp"

namespace tandem::app {

struct DetectedObject {
  std::int64_t index = 0;  ///< Of its class.
  std::string label;       ///< Empty without labels.
  float score = 0;
  std::array<float, 4> box{};  ///< Top, left, bottom and right, as shares of the picture.
};

/// The best first.
std::vector<DetectedObject> detected_objects(const io::DetectorOutputs& detector,
                                             const std::vector<Tensor>& outputs,
                                             const std::vector<std::string>& labels,
                                             std::size_t most);

Json objects_json(const std::vector<DetectedObject>& objects);
void print_objects(const std::vector<DetectedObject>& objects);

}  // namespace tandem::app
