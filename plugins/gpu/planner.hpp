// From a graph to a plan: chooses each convolution's algorithm and each launch's variant, from the
// tuning file, by measuring, or else by the model.
#pragma once

#include <tandem/sdk/host.hpp>

#include "gpu/check/checked_kernels.hpp"
#include "gpu/plan.hpp"
#include "gpu/refusals.hpp"
#include "gpu/tuning.hpp"

namespace tandem::gpu {

/// The plan's kernels are built and checked when this returns. If a layer has no right kernel, it
/// is added to `refusals` and this throws sdk::Unsupported.
Plan plan_partition(const sdk::Graph& graph, CheckedKernels& kernels, Tuning& tuning,
                    Refusals& refusals, const sdk::Host& host);

}  // namespace tandem::gpu
