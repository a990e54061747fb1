// The operators whose weights are 4-bit or 8-bit integers with a scale for each block of a row.
#pragma once

#include "graph/operators.hpp"

namespace tandem::graph {

/// The inputs of BlockMatMul and of BlockGather.
enum BlockInput : std::size_t { kBlockOperand, kBlockWeights, kBlockScales, kBlockZeros };

/// The length of every block is a multiple of this.
constexpr std::int64_t kBlockUnit = 8;

Operator describe_block_product();
Operator describe_block_gather();

}  // namespace tandem::graph
