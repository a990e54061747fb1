// Chooses the steps for the layers that read or write 8-bit tensors.
#pragma once

#include "simd/graph/tensor_places.hpp"
#include "simd/steps/quantised.hpp"

namespace tandem::simd {

/// A flip for each tensor. It is the kernels' own wherever only this program sees the bytes.
PerValue<Byte> choose_flips(const CpuGraph& graph, Byte native);

class QuantisedLowering {
 public:
  QuantisedLowering(const CpuGraph& graph, const PerValue<Byte>& flips, TensorPlaces& tensors,
                    Schedule& schedule, bool is_open);

  void lower(const Layer& layer);

 private:
  QuantParams input_quant(const Layer& layer, size_t input = 0) const;
  QuantParams output_quant(const Layer& layer) const;
  Residual residual_of(const Layer& layer) const;
  ByteView image_rows(const Layer& layer);
  DynamicOutput dynamic_output_of(const Layer& layer, const Dims& order);
  ByteFilter filter_of(const Layer& layer, const Dims& order);
  void lower_convolution(const Layer& layer);
  void lower_matrix_product(const Layer& layer);
  void lower_dynamic_quantize(const Layer& layer);
  void lower_pool(const Layer& layer);
  void lower_elementwise(const Layer& layer);

  const CpuGraph& graph_;
  TensorPlaces& tensors_;
  Schedule& schedule_;
  const PerValue<Byte>& flips_;
  bool is_open_;
};

}  // namespace tandem::simd
