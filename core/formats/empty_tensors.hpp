// Layers that read or give empty tensors are computed while the graph is built, so that no plugin
// sees a dimension of 0.
#pragma once

#include <optional>

#include "formats/layer_writer.hpp"

namespace tandem {

bool touches_empty_tensor(const graph::Graph& graph, const graph::Node& node);

/// The result of such a layer, whose type and shape `output` has. Unset if it has no meaning.
std::optional<graph::ValueId> add_for_empty_tensor(LayerWriter& writer, const graph::Node& node,
                                                   const graph::Value& output);

}  // namespace tandem
