// IF and WHILE, and the subgraphs that they call.
#pragma once

#include <functional>

#include "formats/tflite/model.hpp"

namespace tandem::tflite {

/// Checks each IF and WHILE, and gives it subgraphs of its own, whose layers have names of their
/// own. A weight that is passed to one becomes its constant, so that devices can pack it.
void bind_bodies(Model& model);

/// Visits the model, and then the subgraphs of its IFs and WHILEs, which must be bound.
void for_each_subgraph(const Model& model, const std::function<void(const Model&)>& visit);

}  // namespace tandem::tflite
