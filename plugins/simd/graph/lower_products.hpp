// Chooses the steps for convolutions, pooling and matrix products in floats.
#pragma once

#include "simd/graph/lower_blocks.hpp"
#include "simd/graph/methods.hpp"
#include "simd/steps/gemm.hpp"

namespace tandem::simd {

class ProductLowering {
 public:
  ProductLowering(const CpuGraph& graph, const WinogradPlans& winograd, bool allow_winograd,
                  TensorPlaces& tensors, Schedule& schedule, const LaterLayers& later)
      : graph_(graph),
        winograd_(winograd),
        allow_winograd_(allow_winograd),
        tensors_(tensors),
        schedule_(schedule),
        later_(later) {}

  void lower_convolution(const Layer& layer);
  void lower_sliding(const Layer& layer, Reduction reduction);
  /// A product with a factor for each channel goes into the pointwise convolution that reads it.
  bool lower_gate(const Layer& product);
  void lower_matrix_product(const Layer& layer);
  void lower_upsampling(const Layer& layer);

 private:
  std::optional<Place> bias_of(const Layer& layer);
  OutputFunction function_of(const Layer& layer) const;
  Destination destination_of(const Layer& layer, const Dims& order);
  Filter filter_of(const Layer& layer);
  bool allows_strassen(const Layer& layer) const;

  const CpuGraph& graph_;
  const WinogradPlans& winograd_;
  bool allow_winograd_;
  TensorPlaces& tensors_;
  Schedule& schedule_;
  const LaterLayers& later_;
};

}  // namespace tandem::simd
