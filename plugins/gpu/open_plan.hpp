// A partition whose sizes change from run to run. Its weights are packed and its kernels are built
// once. Each shape then gets launches of its own, which use only those.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <tandem/sdk/open_shapes.hpp>
#include <vector>

#include "gpu/cache_growth.hpp"
#include "gpu/planner.hpp"

namespace tandem::gpu {

/// All of a step that its variants depend on.
using StepForm = std::array<int, 28>;

/// What an instance keeps from one shape to the next.
class ShapeWorkspace {
 public:
  /// Frees what the last plan was made of. That takes a while, so call it once the device has work.
  void tidy() {
    steps_.reset();
    batches_.clear();
  }

 private:
  friend class OpenPlan;
  struct Choices {
    Variants all, contenders;
  };

  std::optional<LayerPlan> layers_;
  /// A network repeats its blocks, and similar shapes have the same best variants.
  std::map<std::vector<StepForm>, Choices> choices_;
  std::optional<Steps> steps_;
  std::vector<Batch> batches_;
  std::optional<CacheGrowth> growth_;  ///< Of the last plan.
};

class OpenPlan {
 public:
  /// Plans the graph's typical shape as plan_partition does, and builds kernels for the others.
  /// Throws sdk::Unsupported if the constants do not fit one buffer.
  OpenPlan(const sdk::Graph& graph, const sdk::OpenShapes& open, CheckedKernels& kernels,
           Tuning& tuning, Refusals& refusals, const sdk::Host& host);

  /// Those of every launch, in every shape. They can be filled only while the graph is valid.
  ConstantBlock take_constants() { return std::move(constants_); }

  /// Throws sdk::Unsupported if the shape needs other kernels or constants. Safe from several
  /// threads, each with its own workspace.
  LaunchPlan plan(const sdk::Graph& graph, ShapeWorkspace& workspace) const;
  /// Fits the workspace's last plan to the graph, if only its key-value cache has another length.
  /// That changes nothing but the plan's `arena_head`.
  bool follow_cache(const sdk::Graph& graph, const ShapeWorkspace& workspace,
                    LaunchPlan& plan) const;

 private:
  /// The tuner's choice for the batch that a layer leads.
  struct Tuned {
    Kind kind;
    double results;
    Variant variant;
  };

  void pin_packings(const sdk::Graph& graph, const sdk::OpenShapes& open);
  void gather_constants(const LaunchPlan& typical);
  void build_for_scale(std::vector<Batch> batches, double scale, CheckedKernels& kernels);
  void build_spares(const std::vector<Step>& steps, CheckedKernels& kernels);
  void build(const std::vector<Kernel>& wanted, CheckedKernels& kernels);
  void note_built(const Kernel& kernel);

  Variants built_variants(const Batch& batch) const;
  std::vector<Variant> choose(ShapeWorkspace& workspace) const;
  const Variant* tuned_variant(const Batch& batch, const Variants& list) const;

  LayerPlan layers_;
  bool has_open_places_;  ///< Whether an attribute other than a shape is open.
  const Tile* wanted_tile_;
  Limits limits_;
  std::vector<Algorithm> algorithms_;
  std::vector<std::optional<Tuned>> tuned_;  ///< By each layer's first node.
  BuiltKernels built_;
  ConstantBlock constants_;
  ConstantOffsets offsets_;
};

/// Logs that an instance has had to allocate a larger arena for this plan.
void report_arena(const sdk::Host& host, const LaunchPlan& plan);

}  // namespace tandem::gpu
