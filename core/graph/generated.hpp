// Tensors whose content depends on the open dimensions. The host writes them for each run and
// passes them as hidden inputs, so that a graph's constants are the same for all sizes.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.hpp"

namespace tandem::graph {

/// The content for the sample sizes.
Constant generate_sample(DataType type, const Shape& shape, const Generator& generator);

/// These all give a constant if no size that they take is open.
ValueId add_generated(Graph& graph, std::string name, DataType type, const Dims& shape,
                      Generator generator);
/// The `count` int64 numbers start, start + step...
ValueId add_range(Graph& graph, std::string name, const Dim& count, const Dim& start = 0,
                  const Dim& step = 1);
/// A tensor that is known element by element, as Shape's result is. The element of a float type is
/// the result of `encode_real`.
ValueId add_elements(Graph& graph, std::string name, DataType type, const Shape& shape,
                     Dims elements);
/// A tensor with a dimension of 0. Its other dimensions may be open.
ValueId add_empty(Graph& graph, std::string name, DataType type, const Dims& shape);

/// What add_elements would take for this value, if it came from there or is a small constant.
std::optional<Dims> elements_of(const Value& value);
constexpr std::size_t kMostListedElements = 64;

/// The same for a tensor.
Ints encoded_elements(const Tensor& content);
std::int64_t encode_real(double number);
double decode_real(std::int64_t element);

}  // namespace tandem::graph
