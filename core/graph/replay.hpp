// A graph's layers once more, on inputs of other sizes.
#pragma once

#include "graph/source.hpp"

namespace tandem::graph {

/// The fixed graph of core operators as a model whose inputs are `declared`, with kOpen for the
/// open axes. Values and nodes keep their ids. A Reshape infers its first extent, and all other
/// attributes stay, so the layers may reject other sizes.
Source replayed(Graph graph, const std::vector<Shape>& declared);

}  // namespace tandem::graph
