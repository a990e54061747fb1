// Weights that a file quantises by blocks, as the operands of BlockMatMul and BlockGather.
#pragma once

#include <optional>

#include "formats/layer_writer.hpp"

namespace tandem {

/// Integers of 4 or 8 bits in row-major order, with no gaps. A byte's low bits come first.
struct PackedIntegers {
  graph::Constant bytes;
  int bits;
  bool is_signed;
  Shape shape;

  /// As int8 or uint8.
  graph::Constant widened() const;
  /// For a matrix, or with `transposed` for its transpose: unsigned numbers of `new_bits`, in rows
  /// that are padded to `length`. Signed ones are raised by half their range.
  graph::Constant as_rows(bool transposed, std::int64_t length, int new_bits) const;
};

/// The operands and attributes that docs/operators.md describes.
struct BlockWeights {
  graph::Constant weights;
  graph::Constant scales;
  std::optional<graph::Constant> zeros;
  std::int64_t bits;
  std::int64_t block;
  std::int64_t width;

  /// `x` may be a vector.
  graph::ValueId multiply(LayerWriter& layer, graph::ValueId x, bool may_round) const;
  graph::ValueId gather(LayerWriter& layer, graph::ValueId indices) const;
  /// All rows in float32. A pass takes this step out again before a MatMul, a Gemm or a Gather.
  graph::ValueId dequantise(LayerWriter& layer) const;

 private:
  std::vector<graph::ValueId> operands(LayerWriter& layer, graph::ValueId first) const;
};

}  // namespace tandem
