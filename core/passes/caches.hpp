// Rewrites a decoder for a caller that keeps its key-value caches, and appends to them itself.
#pragma once

#include <span>

#include "graph/graph.hpp"

namespace tandem::passes {

/// An input, the output that replaces it after a run, and the axis along which that is longer.
struct CachePorts {
  std::size_t input;
  std::size_t output;
  std::size_t axis;

  bool operator==(const CachePorts&) const = default;
};

/// Whether the output is the input with more positions after it.
bool only_appends(const graph::Graph& graph, const CachePorts& cache);

/// Ends the name of an output that has only the positions to append.
constexpr std::string_view kAppendedSuffix = " (appended)";

/// The ports keep their order of axes, but in memory the growing axis becomes the outermost, so
/// that a cache is the start of the longer one. Where the graph only appends, the output gives just
/// the new positions.
void store_caches_by_position(graph::Graph& graph, std::span<const CachePorts> caches);

/// Whether the caches are floats of one length, to which the graph appends equally many positions.
bool can_join(const graph::Graph& graph, std::span<const CachePorts> caches);
/// Makes the caches one matrix with a row for each position, since a GPU's launch takes few
/// buffers. It is one more input of the caller's and one more output, which has only the new rows
/// if the graph only appends. The caches' own ports keep only their shapes: the inputs are not
/// read, and the outputs have no positions.
void join_caches(graph::Graph& graph, std::span<const CachePorts> caches);

}  // namespace tandem::passes
