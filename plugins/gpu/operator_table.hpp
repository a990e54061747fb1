// The operators that pick, resample or reduce elements, and the element types that kernels know.
// Nothing is folded into these layers' attributes, so lowering reads them from the node.
#pragma once

#include "gpu/layer.hpp"

namespace tandem::gpu {

/// Sets the layer's op and operation. Throws sdk::Unsupported if the table lacks the operator.
void read_from_table(const sdk::Node& node, Layer& layer);
/// The attributes that the quantised operators share. Lowering reads them.
void acknowledge_quantisation(const sdk::Node& node);

/// Throws sdk::Unsupported unless the layer's kernel takes the node's element types.
void check_types(const sdk::Node& node, const Layer& layer);
/// As job.h numbers it.
int element_type(const sdk::Value& value);

/// The elements of a transposed convolution's products, before they are added up; else 0.
double patch_elements(const Layer& layer);

}  // namespace tandem::gpu
