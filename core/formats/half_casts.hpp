// Casts to and from float16 and bfloat16, in graphs that hold those types as float32.
#pragma once

#include "graph/graph.hpp"

namespace tandem {

constexpr bool is_half(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBfloat16;
}

/// The type that Tandem computes in: float32 for the 16-bit floats.
constexpr DataType computed_type(DataType type) {
  return is_half(type) ? DataType::kFloat32 : type;
}

/// Makes a Cast from float32 to float32 stand for one to a 16-bit float or, with `to` float32, for
/// one from a 16-bit float.
void mark_half_cast(graph::Node& cast, DataType to);
bool is_half_cast(const graph::Node& node);

/// An importer's last step. Each marked cast becomes arithmetic that rounds, or nothing where the
/// rounding could not be told from the error of the 16-bit product that follows it.
void lower_half_casts(graph::Graph& graph);

}  // namespace tandem
