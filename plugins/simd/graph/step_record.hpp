// Spares a new shape the lowering of the steps that it does not change. From one token of a decoder
// to the next, little changes but the attention.
#pragma once

#include <functional>
#include <tandem/sdk/open_shapes.hpp>
#include <vector>

#include "simd/graph/tensor_places.hpp"

namespace tandem::simd {

class StepRecord {
 public:
  /// `open` is null if there is only one shape.
  StepRecord(const sdk::Graph& graph, const sdk::OpenShapes* open);

  /// Call it after each CpuGraph::reshape. The record is kept only if the same layers change again.
  void find_changes(const CpuGraph& graph);
  /// For when the layers have been fused anew.
  void forget();

  /// A whole lowering calls these. They do nothing if a layer changed that cannot be lowered alone.
  void start(const Schedule& schedule);
  void begin_step(const CpuGraph& graph, size_t layer, const TensorPlaces& tensors);
  void end_step(const CpuGraph& graph, const TensorPlaces& tensors, const Schedule& schedule);
  void finish(const CpuGraph& graph, const TensorPlaces& tensors, const Schedule& schedule);

  bool can_replay() const { return is_complete_; }
  /// Moves the steps that stay from `earlier`, and calls `lower` for each other one. Returns false
  /// if one of those no longer fits between its neighbours; both schedules are then useless.
  bool replay(const CpuGraph& graph, TensorPlaces& tensors, Schedule& earlier, Schedule& schedule,
              const std::function<void(size_t layer)>& lower) const;

 private:
  struct OpenList {
    std::uint32_t node;
    std::uint32_t attribute;
    std::vector<std::int64_t> content;
  };

  /// How far a schedule's lists reach.
  struct Lengths {
    Lengths() = default;
    explicit Lengths(const Schedule& schedule)
        : buffers(schedule.buffers.size()),
          phases(schedule.phases.size()),
          nodes(schedule.step_nodes.size()) {}
    bool operator==(const Lengths&) const = default;

    size_t buffers = 0;
    size_t phases = 0;
    size_t nodes = 0;
  };

  /// Where a tensor lies that does not change.
  struct FixedView {
    std::uint32_t value;
    View view;
  };

  struct Step {
    size_t layer;
    Lengths end;
    /// If it changes, its borders with the steps that stay: at its start, and at its end.
    std::vector<FixedView> before;
    std::vector<FixedView> after;
  };

  std::vector<bool> nodes_with_new_lists(const sdk::Graph& graph);
  void note_fixed(const Value& tensor, const TensorPlaces& tensors,
                  std::vector<FixedView>& views) const;

  std::vector<OpenList> open_lists_;
  /// A tensor moves if its size changes, or if it is a view that a changing layer makes.
  std::vector<bool> value_moves_;
  std::vector<bool> layer_changes_;  ///< Empty if there is nothing to record.
  bool is_complete_ = false;
  Lengths start_;
  std::vector<Step> steps_;
  std::vector<FixedView> outputs_;
};

}  // namespace tandem::simd
