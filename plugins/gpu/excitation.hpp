// Finds squeeze-and-excite blocks: an image times gates that two layers make of its channels'
// means.
#pragma once

#include <optional>

#include "gpu/layer.hpp"

namespace tandem::gpu {

struct Excitation {
  const Layer* pool;
  const Layer* hidden;
  const Layer* gates;
  const Layer* scaling;
};

/// The block that starts with the layer, if excitation.kernel can compute it. Reshapes may lie
/// between its layers, and nothing else reads what is in between.
std::optional<Excitation> find_excitation(const LayerGraph& fused, const Layer& pool);

/// That kernel reads the weights again for each image, which does not pay for many small ones.
bool pays(const Excitation& block);

}  // namespace tandem::gpu
