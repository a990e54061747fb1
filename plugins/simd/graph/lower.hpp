// Turns a partition into a schedule: decides where each tensor lies, and which step computes it.
#pragma once

#include <tandem/sdk/open_shapes.hpp>

#include "simd/graph/methods.hpp"
#include "simd/graph/step_record.hpp"
#include "simd/graph/tensor_places.hpp"

namespace tandem::simd {

/// What does not depend on a partition's sizes: its fused layers and the choices that decide how
/// its weights are packed. They are made once, and each shape is then lowered from them.
class Partition {
 public:
  /// `schedule` gives the kernels and the cost models. `open` is null if there is only one shape.
  Partition(const sdk::Graph& graph, const sdk::OpenShapes* open, bool allow_winograd,
            const Schedule& schedule);

  /// Moves to the same graph with other sizes.
  void reshape(const sdk::Graph& graph);
  /// Call it while the graph that was given last is valid.
  void lower(Schedule& schedule);
  /// The same, but quicker, with steps taken from the schedule of the shape before. If it returns
  /// false, `lower` must start again with an empty schedule.
  [[nodiscard]] bool lower_changes(Schedule earlier, Schedule& schedule);

 private:
  class Lowering;

  bool is_open_;
  bool allow_winograd_;
  CpuGraph graph_;
  WinogradPlans winograd_;
  PerValue<Byte> flips_;
  TensorPlaces::Tables tables_;
  StepRecord record_;
};

}  // namespace tandem::simd
