// From a graph to a plan: chooses each convolution's algorithm and each launch's variant, from the
// tuning file, by measuring, or else by the model.
#pragma once

#include <functional>
#include <tandem/sdk/host.hpp>

#include "gpu/check/checked_kernels.hpp"
#include "gpu/lowering.hpp"
#include "gpu/plan.hpp"
#include "gpu/refusals.hpp"
#include "gpu/tuning.hpp"

namespace tandem::gpu {

/// How a convolution is computed.
struct Algorithm {
  bool ignores_method = false;
  bool winograd = false;
  bool takes_depthwise = false;  ///< It computes the depthwise convolution before it too.
};

/// A plan, and the choices that led to it.
struct Decisions {
  LaunchPlan plan;
  Limits limits;                      ///< Without the matrix units, if their kernels are wrong.
  std::vector<Algorithm> algorithms;  ///< By each layer's first node.
  std::vector<Batch> batches;
  std::vector<Variant> variants;  ///< Of each batch.
  std::vector<bool> tuned;        ///< Whether a batch's variant is the tuner's.
};

/// The plan's kernels are built and checked when this returns. If a layer has no right kernel, it
/// is added to `refusals` and this throws sdk::Unsupported. `meanwhile` is called with each plan
/// while its kernels are built, and last with the one that is returned.
Decisions plan_partition(const sdk::Graph& graph, const LayerPlan& layers, CheckedKernels& kernels,
                         Tuning& tuning, Refusals& refusals, const sdk::Host& host,
                         const std::function<void(const LaunchPlan&)>& meanwhile = {});

}  // namespace tandem::gpu
