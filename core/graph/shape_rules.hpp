// The shape rules that the operator table refers to. Each normalises the node's attributes, throws
// if the node is invalid, and gives the output's shape.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph::rules {

/// Estimates of work take the sample sizes.
using Shapes = std::vector<Shape>;
using InputDims = std::vector<Dims>;

/// As NumPy broadcasts. Two open sizes whose samples agree are taken to be one size.
Dims broadcast_shapes(const Dims& a, const Dims& b);
/// The padding, on both sides together, with which a window takes ceil(extent / stride) positions.
Dim same_padding(const Dim& extent, const Dim& reach, std::int64_t stride);
/// `asked`, with a -1 replaced so that it has as many elements as `from`.
Dims reshaped(const Dims& from, Dims asked);

Dims conv(Node& node, const InputDims& inputs);
Dims conv_transpose(Node& node, const InputDims& inputs);
Dims pool(Node& node, const InputDims& inputs);
Dims gemm(Node& node, const InputDims& inputs);
Dims mat_mul(Node& node, const InputDims& inputs);
Dims lrn(Node& node, const InputDims& inputs);
Dims batch_norm(Node& node, const InputDims& inputs);
Dims unary(Node& node, const InputDims& inputs);
Dims gelu(Node& node, const InputDims& inputs);
Dims broadcast(Node& node, const InputDims& inputs);
Dims concat(Node& node, const InputDims& inputs);
Dims reshape(Node& node, const InputDims& inputs);
Dims transpose(Node& node, const InputDims& inputs);
Dims along_axis(Node& node, const InputDims& inputs);
Dims layer_norm(Node& node, const InputDims& inputs);
Dims reduce(Node& node, const InputDims& inputs);
Dims top_k(Node& node, const InputDims& inputs);
Dims expand(Node& node, const InputDims& inputs);
Dims slice(Node& node, const InputDims& inputs);
Dims pad(Node& node, const InputDims& inputs);
Dims gather(Node& node, const InputDims& inputs);
Dims gather_elements(Node& node, const InputDims& inputs);
Dims scatter_elements(Node& node, const InputDims& inputs);
Dims resize(Node& node, const InputDims& inputs);
Dims roi_align(Node& node, const InputDims& inputs);

}  // namespace tandem::graph::rules
