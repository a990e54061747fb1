// Formulas for core operators on element types that those operators do not take.
#pragma once

#include "formats/layer_writer.hpp"

namespace tandem {

/// Adds what computes `node`, which is not in the graph. Gives nothing if the operator takes its
/// inputs as they are, or has no formula for them.
std::optional<graph::ValueId> add_for_other_type(LayerWriter& writer, const graph::Node& node);

}  // namespace tandem
