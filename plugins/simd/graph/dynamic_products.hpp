// Fuses the layers of a dynamically quantised product, which arrives as
//
//   Cast(QMatMul(x, w) - column sums * Cast(zero point)) * (input's scale * weights' scales) + bias
//
// The fused layer is that QMatMul with a float32 output, and with the column sums as its `bias`.
// Its chain has a Sub with the zero point, up to two Mul with the factors of the scales, and
// perhaps an Add with the bias. Its addend and its activation come after the chain.
//
// A statically quantised QMatMul or QConv whose result stays in float32 arrives as
// Cast(sums) * scales. It is fused alike, but keeps its own `bias`, and its chain starts with a
// Cast.
#pragma once

#include <tandem/common/layer_graph.hpp>

namespace tandem::simd {

/// Where the axis of a QMatMul's or a QConv's columns lies, with 1 for the last.
inline std::size_t columns_from_end(const common::Layer& product) {
  return product.op == common::Op::kQConv ? 3 : 1;
}

void fuse_dynamic_products(const sdk::Graph& graph, common::LayerGraph& fused);
/// Whether the operands of such a layer still fit its output, in the present shape.
bool is_valid_dynamic_product(const common::Layer& layer);

}  // namespace tandem::simd
