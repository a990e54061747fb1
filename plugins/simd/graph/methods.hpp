// Which convolutions use Winograd's algorithm.
#pragma once

#include <optional>
#include <string>
#include <tandem/sdk/open_shapes.hpp>
#include <vector>

#include "simd/graph/cpu_graph.hpp"
#include "simd/steps/winograd_plan.hpp"

namespace tandem::simd {

/// Why a convolution cannot use the method that its hint names; empty if it can.
std::string obstacle_to_hint(const Schedule& schedule, const Layer& layer, bool allow_winograd);

/// Whether a convolution runs as a sliding window, and not as a matrix multiplication.
bool slides(const Schedule& schedule, const Layer& layer, const ConvolutionShape& shape);

/// By node: a plan for each convolution that is faster with one or asks for one, within a limit on
/// the memory that transformed weights add. `open` is null for a graph of one shape.
using WinogradPlans = std::vector<std::optional<WinogradPlan>>;
WinogradPlans choose_winograd(const Schedule& schedule, const CpuGraph& graph,
                              const sdk::OpenShapes* open);

/// The input of a Mul that is an image, if the other has a factor for each of its channels.
std::optional<size_t> gated_input(const CpuGraph& graph, const Layer& product);

}  // namespace tandem::simd
