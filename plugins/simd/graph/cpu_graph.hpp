// A partition as the layers that the CPU's kernels compute.
#pragma once

#include <tandem/common/layer_graph.hpp>

#include "simd/steps/geometry.hpp"

namespace tandem::simd {

using common::Layer;
using common::Method;
using common::Op;
using common::PerValue;
using sdk::Value;

constexpr bool is_8_bit(std::int32_t type) { return type == TANDEM_UINT8 || type == TANDEM_INT8; }
/// Whether the layer goes by the 8-bit kernels.
bool computes_bytes(const Layer& layer);
/// Of an element-wise operator with several inputs, or of a reduction.
std::optional<Arithmetic> arithmetic_of(Op op);
/// Whether it is element-wise, and no float32 or 8-bit micro-kernel computes it.
bool uses_number_loops(const Layer& layer);
/// Throws sdk::Unsupported with the reason if no kernel computes the layer's node.
void require_kernel(const Layer& layer);

/// Whether it is a 1x1 convolution over all channels.
bool is_pointwise(const Layer& layer);
bool asks_for_plain_gemm(const Layer& layer);
bool suits_strassen(const Layer& layer);
/// For a convolution or a pooling; the dims are in the operator's order.
ConvolutionShape shape_of(const Layer& layer, const Dims& input, const Dims& output);

struct CpuGraph : common::LayerGraph {
  explicit CpuGraph(const sdk::Graph& graph);

  /// Moves to the same graph in another shape. False if a fusion does not hold there.
  [[nodiscard]] bool reshape(const sdk::Graph& graph);

  ConvolutionShape shape(const Layer& layer) const {
    return shape_of(layer, dims[layer.inputs[0]], dims[layer.output]);
  }

  /// For each value, whether the last `reshape` changed its size.
  const std::vector<bool>& resized() const { return resized_; }

  /// Of a QConv or a QMatMul.
  bool has_weight_zero_points(const Layer& layer) const {
    return has_zero_points_[layer.node.index()];
  }

  sdk::Graph source;
  /// Of the values that the layers read and write. They are the host's, except between two layers
  /// that were swapped.
  PerValue<Dims> dims;

 private:
  /// The value between two swapped layers has the pixels of the pool's input.
  struct Swap {
    std::uint32_t between;
    std::uint32_t image;
    size_t channels;
  };

  void read_dims();
  void pool_after_pointwise(Layer& pool, Layer& pointwise);

  std::vector<Swap> swaps_;
  std::vector<std::uint32_t> computed_;  ///< The inputs and the layers' results.
  std::vector<bool> resized_;
  /// By node. There is one for each column, which is too many to look through for each shape.
  std::vector<bool> has_zero_points_;
};

}  // namespace tandem::simd
