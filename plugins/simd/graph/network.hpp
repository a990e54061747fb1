// A partition as layers, after the rewrites that save passes over memory.
#pragma once

#include "simd/graph/layer.hpp"

namespace tandem::simd {

struct Network {
  /// Parses the graph and fuses its layers.
  explicit Network(const sdk::Graph& graph);

  /// The layer that alone reads a tensor, and only once, unless the tensor is an output too.
  std::optional<size_t> sole_reader(size_t tensor) const;
  ConvolutionShape shape(const Layer& layer) const;
  /// Whether it is a 1x1 convolution over all channels.
  static bool is_pointwise(const Layer& layer);
  /// Whether a QConv goes by the depthwise kernel, which cannot keep its sums.
  bool slides_bytes(const Layer& layer) const;
  bool suits_strassen(const Layer& layer) const;

  std::vector<Layer> layers;
  std::vector<Dims> dims;  ///< By tensor; the host's values come first.
  std::vector<bool> is_output;
  std::vector<Dims> readers;  ///< By tensor, with a layer once for each time that it reads it.

 private:
  /// Calls rewrite(layer, its sole reader) for each such pair; a layer without nodes is dropped.
  void rewrite_pairs(void (Network::*rewrite)(Layer&, Layer&));
  void index_readers();
  void fuse_swish(Layer& gate, Layer& product);
  void fuse_bias(Layer& layer, Layer& sum);
  void fuse_addend(Layer& layer, Layer& sum);
  void fuse_residual(Layer& layer, Layer& sum);
  void fuse_activation(Layer& layer, Layer& activation);
  void pool_after_pointwise(Layer& pool, Layer& pointwise);
};

}  // namespace tandem::simd
