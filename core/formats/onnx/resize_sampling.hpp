// Which input positions ONNX's Resize reads along one axis, for given sizes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::onnx {

struct ResizedAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  double scale = 1;
  double unrounded_output = 1;
  double region_start = 0;
  double region_end = 1;

  bool changes() const {
    return scale != 1 || input != output || region_start != 0 || region_end != 1;
  }
};

struct Sampling {
  std::string mode;
  std::string transformation = "asymmetric";
  std::string rounding;  ///< Empty before opset 11: down when enlarging, and else up.
  double cubic_coefficient = -0.75;
  bool excludes_outside = false;
  bool antialiases = false;
  float outside_value = 0;

  bool crops() const { return transformation == "tf_crop_and_resize"; }
};

/// Whether the core Resize, with this transformation and rounding, reads the same places.
bool samples_alike(const Sampling& how, const ResizedAxis& axis, const std::string& transformation,
                   const std::string& rounding);

/// For each output position of an axis, `count` input positions and their weights.
struct Taps {
  std::int64_t count;
  graph::Ints sources;
  std::vector<float> weights;
};

/// Taps::count, which depends on the axis only with antialiasing.
std::int64_t tap_count(const Sampling& how, const ResizedAxis& axis);
Taps taps_of(const Sampling& how, const ResizedAxis& axis);

}  // namespace tandem::onnx
