// The steps of the quantised operators. Views of 8-bit tensors count bytes, and images have the
// axes batch, row, column, channel.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "simd/steps/geometry.hpp"

namespace tandem::simd {

struct ByteView {
  View view;
  QuantParams quant;

  /// The zero point as a kernel sees it that reads the bytes as signed, if the flip says they are.
  int stored_zero_point() const { return quant.zero_point - quant.flip; }
};

/// A float for each column of a matrix or, with a step of 0, one for all.
struct ColumnNumbers {
  Place place;
  size_t step;
};

/// What makes floats of the sums of a product:
/// activation(sum * (factors[0] * factors[1]) + shift + addend).
struct DynamicOutput {
  std::optional<Place> zero_point;  ///< As in QGemmArgs.
  std::optional<ColumnNumbers> factors[2];
  std::optional<ColumnNumbers> shift;
  std::optional<Matrix> addend;
  Activation activation;
};

/// Weights with the axes of the Conv operator, and where their sums go.
struct ByteFilter {
  View weights;
  /// Empty if all are 0. They are the host's, so a phase must not read them.
  std::span<const std::int64_t> weight_zero_points;
  std::optional<Place> bias;
  std::vector<float> multipliers;  ///< None if the output is the int32 sums.
  QuantParams quant;
  std::optional<Residual> residual;
  Matrix addend;
  Matrix output;
  std::optional<DynamicOutput> dynamic;

  bool has_weight_zero_points() const { return !weight_zero_points.empty(); }
  /// All that its packed weights depend on, beside the view.
  std::string format(const char* kind, int input_zero_point, size_t groups = 1) const;
};

/// Cuts off the outer taps that meet only padding, as a large dilation on a small image makes them.
void drop_idle_taps(ConvolutionShape& shape, View& weights);

void add_byte_convolution(Schedule& schedule, ConvolutionShape shape, ByteView image,
                          const ByteFilter& filter);

// For these three, the image must be a matrix with a channel for each of the output's.
void add_byte_depthwise(Schedule& schedule, const ConvolutionShape& shape, ByteView image,
                        const ByteFilter& filter);
void add_byte_average(Schedule& schedule, const ConvolutionShape& shape, ByteView image,
                      bool counts_padding, float multiplier, const ByteView& output);
void add_byte_maximum(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
                      const View& output);

/// A scale and a zero point for each index of an axis, or one for all.
struct Scales {
  std::vector<float> scales;
  std::vector<QuantParams> quants;
  size_t axis = 0;
};

/// DynamicQuantizeLinear, of a dense matrix. The flips are those of the two 8-bit
/// outputs.
struct DynamicQuantisation {
  size_t rows;
  size_t columns;
  Place input;
  Place output;
  Byte flip;
  Place scale;
  Place zero_point;
  Byte zero_point_flip;
};
void add_dynamic_quantize(Schedule& schedule, const DynamicQuantisation& step);

// All views of these have the same dims.
void add_quantize(Schedule& schedule, const Scales& scales, const View& input, const View& output);
void add_cast_to_uint8(Schedule& schedule, const View& input, const View& output);
void add_dequantize(Schedule& schedule, const Scales& scales, const View& input, bool from_int32,
                    const View& output);
/// Sets the pointers and the length in `pair`.
void add_byte_pair(Schedule& schedule, BytePair pair, View a, View b, const View& output);

}  // namespace tandem::simd
