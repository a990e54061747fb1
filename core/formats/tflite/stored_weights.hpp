// Weights that a file stores in fewer bytes than their elements take.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace tandem::tflite {

/// A tensor as a tree with a level for each axis, and one more for each axis that has blocks.
struct Sparsity {
  struct Level {
    bool is_compressed = false;
    std::int64_t size = 0;  ///< Of a level that is not compressed.
    /// Node i of the level above has the children from indices[segments[i]] up to segments[i + 1].
    graph::Ints segments;
    graph::Ints indices;
  };

  graph::Ints order;  ///< The axis of each level. Those of blocks follow the tensor's own.
  graph::Ints blocked_axes;
  std::vector<Level> levels;
};

/// The place in the dense tensor of each stored element. Throws if there are more than `most`.
std::vector<std::uint32_t> stored_places(const Sparsity& sparsity, const Shape& shape,
                                         std::size_t most);

/// Zeros, with the listed values at their places.
graph::Constant densified(const graph::Constant& values, std::vector<std::uint32_t> places,
                          const Shape& shape);

/// int8 numbers from bytes that each hold several, with the first in the lowest bits.
graph::Constant unpacked(const graph::Constant& bytes, int bits, bool is_signed,
                         const Shape& shape);

}  // namespace tandem::tflite
