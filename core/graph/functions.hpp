// The element-wise functions of one tensor. The operator table, the importers, the exporter and the
// conformance cases all read this list.
#pragma once

#include <string_view>
#include <vector>

#include "graph/operators.hpp"

namespace tandem::graph {

struct Function {
  /// The core operator's, which is also ONNX's.
  std::string_view name;
  /// Of the TFLite operator that means the same without any option; empty if there is none.
  std::string_view tflite_name;
  /// Its attributes, traits and decomposition.
  Operator description;

  /// The arguments on which tests compare devices.
  struct Domain {
    float low = -6;
    float high = 6;
    bool has_extremes = true;  ///< Also zero, and huge and tiny numbers of either sign.
  } domain;
};

const std::vector<Function>& functions();

}  // namespace tandem::graph
