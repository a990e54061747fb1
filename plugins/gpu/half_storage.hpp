// Which tensors of an f16 partition are stored as halves.
#pragma once

#include "gpu/layer.hpp"

namespace tandem::gpu {

/// None unless the partition asks for f16. A tensor is a half for one of two
/// reasons:
/// - It is a product's result, or comes from such results through layers that keep their scale.
/// - All who read it would round it to halves anyway.
///
/// The rest stay floats: squares, sums, quotients, exponentials, whatever holds a very large or
/// small constant, and arithmetic on the partition's inputs.
PerValue<bool> choose_halves(const sdk::Graph& graph, const std::vector<Layer>& layers);

}  // namespace tandem::gpu
