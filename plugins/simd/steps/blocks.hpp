// Products with weights that are quantised by blocks, and gathers from them. The weights stay in 4
// or 8 bits.
#pragma once

#include <vector>

#include "simd/steps/geometry.hpp"
#include "simd/steps/typed.hpp"

namespace tandem::simd {

/// The constants of a BlockMatMul or a BlockGather, as the graph has them.
struct BlockMatrix {
  size_t bits;
  size_t block;
  View weights;
  View scales;
  std::optional<TypedView> zeros;

  size_t rows() const { return scales.dims[0]; }
  size_t blocks() const { return scales.dims[1]; }
};

struct BlockProduct {
  BlockMatrix matrix;
  Destination destination;
  /// Its result multiplies that of the product before it, whose output it shares, as in SwiGLU.
  bool multiplies_previous = false;
};

/// Multiplies one input, which is a matrix, with several. If it `rounds`, the input is rounded to 8
/// bits once for all of them, and they must have whole groups in a block and no float zero points.
void add_block_products(Schedule& schedule, const View& input, bool rounds,
                        const std::vector<BlockProduct>& products);

/// The output is a matrix with a row for each index.
void add_block_gather(Schedule& schedule, const BlockMatrix& matrix, const TypedView& indices,
                      const View& output, const std::string& layer);

}  // namespace tandem::simd
