// ONNX's and ONNX Runtime's operators for weights that are quantised by blocks.
#pragma once

#include "formats/onnx/layer.hpp"

namespace tandem::onnx {

void lower_block_product(OnnxLayer& layer);
void lower_block_gather(OnnxLayer& layer);
/// For a DequantizeLinear of a constant that has 4 bits, or is a matrix with blocks. Otherwise it
/// gives nothing.
std::optional<graph::ValueId> dequantise_packed(OnnxLayer& layer, std::int64_t axis,
                                                std::int64_t block);

}  // namespace tandem::onnx
