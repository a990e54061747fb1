// Which layers the GPU's kernels compute, and their attributes as job.h encodes them.
#pragma once

#include <cstdint>
#include <tandem/common/layer_graph.hpp>
#include <tandem/sdk/backend.hpp>

#include "gpu/job.h"
#include "gpu/limits.hpp"
#include "gpu/view.hpp"

namespace tandem::gpu {

using common::kInfinity;
using common::Layer;
using common::LayerGraph;
using common::Method;
using common::Op;
using common::PerValue;

constexpr Activation kIdentity{kClamp, -kInfinity, kInfinity};

inline bool is_identity(const Activation& a) {
  return a.kind == kClamp && a.alpha == -kInfinity && a.beta == kInfinity;
}

Divisor make_divisor(std::int64_t value);
/// The window of a 1x1 convolution over one column of pixels.
Window pointwise_window(std::int64_t rows);
/// With a stride and a dilation of 1.
bool is_plain_square(const Window& window, int size);

// These throw sdk::Unsupported for what no kernel knows.
int operation_of(const Layer& layer);
Activation activation_of(const Layer& layer);
Window window_of(const Layer& layer);
int element_type(const sdk::Value& value);

/// Whether it is element-wise work on floats, of the kind that an Expression can hold.
bool is_float_map(const Layer& layer);
/// Whether it is a QConv in which each column reads one channel, its own.
bool slides(const Layer& layer);
inline bool is_normalisation(const Layer& layer) {
  return layer.op == Op::kLayerNorm || layer.op == Op::kRmsNorm;
}

/// Whether a pooling has one window, which is the whole image.
bool is_global(const Layer& pool);

inline bool has_computed_bias(const Layer& layer) {
  return layer.bias && !layer.bias->is_constant();
}
/// Whether the layer goes by the 8-bit kernels.
inline bool computes_bytes(const Layer& layer) {
  return layer.has(common::kQuantised) ||
         (layer.op == Op::kMaxPool && sdk::element_size(layer.output.type()) == 1);
}

/// Throws sdk::Unsupported if no kernel computes one of the nodes.
LayerGraph fused_layers(const sdk::Graph& graph);
/// These throw sdk::Unsupported if a tensor is too large for the device.
void check_size(const sdk::Value& value, const Limits& limits);
void check_results(const Layer& layer, const Limits& limits);
/// A partition has one storage type, so it is half only if every node asks for that.
bool wants_half(const sdk::Graph& graph);
/// Why a layer cannot be computed by a method, or null if it can.
const char* obstacle(const Layer& layer, Method method, bool half, const Limits& limits);
/// The answer to the host's query.
sdk::Support support(const sdk::Node& node, const Limits& limits);

}  // namespace tandem::gpu
