// Chooses the views, or else the steps, for the layers that only move elements.
#pragma once

#include "simd/graph/tensor_places.hpp"

namespace tandem::simd {

class MovementLowering {
 public:
  MovementLowering(const CpuGraph& graph, TensorPlaces& tensors, Schedule& schedule, bool is_open)
      : graph_(graph), tensors_(tensors), schedule_(schedule), is_open_(is_open) {}

  void lower_scatter(const Layer& layer);
  /// In an open graph, a view of a constant may change with the shape, and so cannot be packed
  /// once.
  void alias(const Layer& layer, View view);
  void lower_reshape(const Layer& layer);
  void lower_slice(const Layer& layer);
  void lower_gather(const Layer& layer);

 private:
  const CpuGraph& graph_;
  TensorPlaces& tensors_;
  Schedule& schedule_;
  bool is_open_;
};

}  // namespace tandem::simd
