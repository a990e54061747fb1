// How 8-bit integers stand for real numbers, and the checks of the quantised operators.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"
#include "graph/type_rules.hpp"

namespace tandem::graph {

constexpr bool is_8_bit(DataType type) {
  return type == DataType::kUint8 || type == DataType::kInt8;
}

/// The numbers that an 8-bit tensor can hold: q stands for (q - zero) * scale.
struct Grid {
  /// Of a Quantize or Dequantize node between float32 and 8 bits, if it has one positive scale.
  /// `type` is that of its integers.
  static std::optional<Grid> of(const Node& node, DataType type);

  std::int64_t lowest() const { return type == DataType::kInt8 ? -128 : 0; }
  std::int64_t highest() const { return lowest() + 255; }
  std::int64_t quantise(float real) const;
  float dequantise(std::int64_t q) const { return static_cast<float>(q - zero) * scale; }

  Attributes quantize_attributes() const;
  Attributes dequantize_attributes() const;

  bool operator==(const Grid&) const = default;

  DataType type = DataType::kUint8;
  float scale = 1;
  std::int64_t zero = 0;
};

/// For a Lookup that moves uint8 values down by 128, into int8.
Attributes lookup_to_int8();

/// For each of these inputs or outputs, its grid if it is 8-bit and the graph converts it from or
/// to real numbers.
std::vector<std::optional<Grid>> grids_of_ports(const Graph& graph, const std::vector<Port>& ports);

/// For the operator table: each checks a node's types and numbers, and gives its output's type.
namespace rules {

DataType quantize(const Node& node, const Operands& inputs);
DataType dequantize(const Node& node, const Operands& inputs);
DataType lookup(const Node& node, const Operands& inputs);
DataType integer_product(const Node& node, const Operands& inputs);
DataType integer_pair(const Node& node, const Operands& inputs);
DataType integer_average(const Node& node, const Operands& inputs);
DataType floats_or_8_bit(const Node& node, const Operands& inputs);

}  // namespace rules
}  // namespace tandem::graph
