// A node with its attributes read, to which fusion can add its neighbours.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <tandem/sdk/backend.hpp>
#include <vector>

#include "gpu/job.h"
#include "gpu/limits.hpp"
#include "gpu/view.hpp"

namespace tandem::gpu {

enum class Op {
  kConv,
  kGemm,
  kMatMul,
  kPool,
  kLrn,
  kBatchNorm,
  kUnary,
  kBinary,
  kConcat,
  kReshape,
  kTranspose,
  kSoftmax,
  kConvTranspose,
  kResize,
  kLayerNorm,
  kReduce,
  kSlice,
  kExpand,
  kPad,
  kGather,
  kPick,
  kByteConv,  ///< From here on, the quantised operators.
  kByteMatMul,
  kBytePool,
  kByteMap
};

enum class Method { kAny, kGemm, kDirect, kWinograd };

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Activation kIdentity{kClamp, -kInfinity, kInfinity};

constexpr bool is_identity(const Activation& activation) {
  return activation.kind == kClamp && activation.alpha == -kInfinity &&
         activation.beta == kInfinity;
}

Divisor make_divisor(std::int64_t value);
/// The window of a 1x1 convolution over one column of pixels.
Window pointwise_window(std::int64_t rows);
/// With a stride and a dilation of 1.
bool is_plain_square(const Window& window, int size);

struct Layer {
  /// Throws sdk::Unsupported for a node that no kernel computes.
  explicit Layer(const sdk::Node& node);

  bool is_depthwise() const { return op == Op::kConv && groups > 1 && inputs[1].dim(1) == 1; }
  bool has_computed_bias() const { return inputs.size() > 2 && !inputs[2].is_constant(); }

  std::vector<std::uint32_t> nodes;
  std::vector<sdk::Value> inputs;
  sdk::Value output;
  Op op = Op::kUnary;
  int operation = kCopy;  ///< Where an op has several.
  Window window{};
  std::int64_t groups = 1;
  std::int64_t axis = 0;
  std::int64_t size = 0;
  Dims permutation;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 1;
  float gamma = 0;
  Method method = Method::kAny;

  std::optional<sdk::Value> addend;  ///< Added to a convolution before the activation.
  Activation activation = kIdentity;
};

/// A partition has one storage type, so it is half only if every node asks for that.
bool wants_half(const sdk::Graph& graph);
/// Why a layer cannot be computed by a method, or null if it can.
const char* obstacle(const Layer& layer, Method method, bool half, const Limits& limits);
/// The answer to the host's query.
sdk::Support support(const sdk::Node& node, const Limits& limits);

}  // namespace tandem::gpu
