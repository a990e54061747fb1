// A TFLite file as plain structs, with every index checked. Weights stay in the file.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "graph/graph.hpp"

namespace tandem {
struct BlockWeights;
}

namespace tandem::tflite {

using TensorId = std::int32_t;
/// An optional input that is left out.
constexpr TensorId kNoTensor = -1;

struct TensorRecord {
  std::string name;
  DataType type = DataType::kFloat32;
  Shape shape;      ///< As it was when the file was written.
  Shape signature;  ///< With graph::kOpen for each open dimension.
  std::optional<graph::Constant> constant;
  /// It keeps its content between runs, and starts as zeros.
  bool is_variable = false;
  /// It is the handle of a variable, and has no elements.
  bool is_resource = false;
  /// It has an obstacle, unless split_complex_tensors leaves it unused.
  bool is_complex = false;
  /// Why Tandem cannot use it, or empty: "holds STRING".
  std::string obstacle;
  /// Those of the Dequantize that gives its real values, if it is quantised.
  std::optional<graph::Attributes> scales;
  /// In place of `scales`, for a matrix of weights that is quantised by blocks.
  std::shared_ptr<const BlockWeights> blocks;
};

enum class Padding : std::int8_t { kSame, kValid };
enum class FusedActivation : std::int8_t { kNone, kRelu, kClampToOne, kRelu6, kTanh };

/// The settings of all built-in operators; each reads its own. Pairs are height, width.
struct Options {
  FusedActivation activation = FusedActivation::kNone;
  Padding padding = Padding::kSame;
  graph::Ints strides{0, 0};
  graph::Ints dilations{1, 1};
  graph::Ints window{0, 0};
  graph::Ints dims;
  std::int64_t stride_z = 0;
  std::int64_t dilation_z = 1;
  std::int64_t axis = 0;
  std::int64_t batch_dims = 0;
  std::int64_t block = 0;
  std::int64_t radius = 0;
  std::int64_t batch_axis = 0;
  std::int64_t bits = 0;
  std::int64_t rank = 0;
  std::string container;
  std::string shared_name;
  std::vector<float> boundaries;
  float min = 0;
  float max = 0;
  float cell_clip = 0;
  float projection_clip = 0;
  float alpha = 0;
  float beta = 0;
  float bias = 0;
  bool keep_dims = false;
  bool shuffled_weights = false;
  bool transpose_a = false;
  bool transpose_b = false;
  bool approximate = false;
  bool align_corners = false;
  bool half_pixel = false;
  bool symmetric = false;
  bool end_is_offset = false;
  bool exclusive = false;
  bool reverse = false;
  bool narrow_range = false;
  bool time_major = false;
  bool merge_outputs = false;
  bool asymmetric_inputs = false;
  bool basic_kernel = false;
  bool diagonal_recurrence = false;
  std::uint32_t begin_mask = 0;
  std::uint32_t end_mask = 0;
  std::uint32_t ellipsis_mask = 0;
  std::uint32_t new_axis_mask = 0;
  std::uint32_t shrink_mask = 0;
};

struct Model;

struct Operator {
  std::string name;  ///< "CONV_2D", or what a custom operator calls itself.
  bool is_custom = false;
  int version = 1;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  /// They only hold the scales of a quantised LSTM's inner results.
  std::vector<TensorId> intermediates;
  Options options;
  graph::Attributes custom_attributes;
  /// The subgraphs that it calls: then and else for IF, the condition and the body for WHILE.
  std::vector<std::shared_ptr<const Model>> bodies;
};

/// One subgraph of the file.
struct Model {
  std::vector<TensorRecord> tensors;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  std::vector<Operator> operators;
};

/// The signature's subgraph, with its names for the inputs and outputs. Without a signature, the
/// first subgraph as it is.
Model read_model(const std::filesystem::path& file, const std::string& signature = {});

/// Throws if the operator lacks it and there is no default. A whole number also serves as a float.
template <class T>
T custom_option(const Operator& op, const std::string& name, std::optional<T> otherwise = {}) {
  const auto found = op.custom_attributes.find(name);
  if (found == op.custom_attributes.end()) {
    if (otherwise) return *otherwise;
  } else if (const auto* value = std::get_if<T>(&found->second)) {
    return *value;
  } else if constexpr (std::is_same_v<T, float>) {
    if (const auto* whole = std::get_if<std::int64_t>(&found->second))
      return static_cast<float>(*whole);
  }
  fail("its option '{}' is missing or has the wrong type", name);
}

}  // namespace tandem::tflite
