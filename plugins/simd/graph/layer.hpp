// A node with its attributes parsed, and with room for what is fused into it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tandem/sdk/graph.hpp>
#include <tandem/sdk/resize.hpp>
#include <vector>

#include "simd/graph/quantisation.hpp"
#include "simd/steps/geometry.hpp"

namespace tandem::simd {

enum class Kind {
  kConv,
  kConvTranspose,
  kGemm,
  kMatMul,
  kMaxPool,
  kAveragePool,
  kLrn,
  kBatchNorm,
  kActivation,
  kArithmetic,
  kConcat,
  kReshape,
  kTranspose,
  kSlice,
  kExpand,
  kPad,
  kGather,
  kGatherElements,
  kCast,
  kResize,
  kReduce,
  kLayerNorm,
  kSoftmax,
  kInt32Arithmetic,
  // From here on, they read or write 8-bit tensors of either sign.
  kQuantize,
  kDequantize,
  kLookup,
  kQConv,
  kQMatMul,
  kQAdd,
  kQMul,
  kQMaxPool,
  kQAveragePool,
  kQPad
};

enum class Method { kAny, kGemm, kDirect, kWinograd };

/// Tensors are known by their index in the host's graph.
struct Layer {
  Kind kind;
  std::string name;
  std::vector<std::uint32_t> nodes;
  Dims inputs;
  size_t output;

  // What follows the operator itself, in this order.
  std::optional<size_t> bias;
  std::optional<size_t> addend;
  Activation activation;

  // Each kind uses those of its own.
  Window window;
  size_t groups = 1;
  Method method = Method::kAny;
  bool counts_padding = false;
  bool transposes_left = false;
  bool transposes_right = false;
  float product_scale = 1;
  float addend_scale = 1;
  float epsilon = 0;
  Lrn lrn{};
  Arithmetic arithmetic = Arithmetic::kAdd;
  size_t axis = 0;
  Dims permutation;
  Dims starts;  ///< Of a slice in its input, or of the input in a padded tensor.
  std::vector<std::int64_t> steps;
  float fill = 0;
  bool averages = false;
  std::vector<sdk::ResizeTap> row_taps;
  std::vector<sdk::ResizeTap> column_taps;
  Quantisation quantisation;

  bool is_quantised() const { return kind >= Kind::kQuantize; }
  Dims all_inputs() const;
};

Dims dims_of(const sdk::Value& value);

/// Throws sdk::Unsupported with the reason if the node cannot run here.
Layer parse_layer(const sdk::Node& node);

/// For a convolution or a pooling; the dims are in the operator's order.
ConvolutionShape shape_of(const Layer& layer, const Dims& input, const Dims& output);

}  // namespace tandem::simd
