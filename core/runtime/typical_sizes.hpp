// The sizes at which a model with open dimensions is built, planned and compiled.
#pragma once

#include <span>
#include <tandem/config.hpp>
#include <vector>

#include "graph/sizes.hpp"
#include "placement/small_inputs.hpp"

namespace tandem {

/// Whether one of the ranges is wider than one size.
bool has_a_range(const Dimensions& dimensions);

/// With the middle of its range for each dimension that has one.
std::vector<TensorInfo> at_typical_sizes(const graph::Source& source,
                                         std::vector<TensorInfo> inputs);

/// An open graph whose sample lies in the middle of each range. Other dimensions are as in `known`,
/// or made up where that has kOpen. Throws if the model takes no such sizes.
graph::Graph build_typical(const graph::Source& source, const std::vector<TensorInfo>& known,
                           const Dimensions& dimensions);

/// An open graph whose sample is these inputs.
graph::Graph build_for(const graph::Source& source, std::span<const Tensor> inputs,
                       const Dimensions& dimensions);

/// Rising sizes that the graph holds for, from the ranges' low ends up to its sample.
std::vector<placement::Rung> ladder_of(const graph::Graph& graph, const graph::SizeProgram& program,
                                       const graph::Source& source, const Dimensions& dimensions);

}  // namespace tandem
