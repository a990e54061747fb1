// The type rules that the operator table refers to. Each throws unless the operator takes its
// inputs' element types, and gives the output's.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace tandem::graph::rules {

using Operands = std::vector<const Value*>;

DataType floats(const Node& node, const Operands& inputs);
DataType truths(const Node& node, const Operands& inputs);
DataType numbers(const Node& node, const Operands& inputs);
DataType any_type(const Node& node, const Operands& inputs);
/// Numbers or truths give a truth.
DataType compared(const Node& node, const Operands& inputs);
/// Numbers give their int64 positions.
DataType ranked(const Node& node, const Operands& inputs);
/// Any type, and then its indices.
DataType indexed(const Node& node, const Operands& inputs);
/// Any type, its indices, and updates of that type. A `reduction` needs numbers.
DataType scattered(const Node& node, const Operands& inputs);
/// Float32 images and boxes, and the int64 number of each box's image.
DataType boxed(const Node& node, const Operands& inputs);
/// A condition, and then any type.
DataType selected(const Node& node, const Operands& inputs);
/// To the type in the attribute `to`.
DataType converted(const Node& node, const Operands& inputs);
/// The same, between numbers of one width.
DataType reinterpreted(const Node& node, const Operands& inputs);

}  // namespace tandem::graph::rules
