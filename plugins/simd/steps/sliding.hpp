// Pooling, and convolutions that are depthwise or nearly so, alone or feeding a pointwise
// convolution band by band.
#pragma once

#include "simd/steps/gemm.hpp"
#include "simd/steps/geometry.hpp"

namespace tandem::simd {

/// A window over each channel of an image, with the bias and activation that follow it.
class SlidingWindow {
 public:
  /// The image must be a matrix. `weights` has the axes of the Conv operator, and is given for a
  /// weighted sum only.
  SlidingWindow(Schedule& schedule, Reduction reduction, const ConvolutionShape& shape,
                const View& image, const std::optional<View>& weights, bool counts_padding,
                std::optional<Place> bias, const OutputFunction& function);

  /// Makes a mean divide by nothing.
  void keep_sums() {
    std::ranges::fill(row_scales_, 1.F);
    std::ranges::fill(column_scales_, 1.F);
  }

  void add_to(Schedule& schedule, const Matrix& output) const;
  /// The result of each band goes through the cache into the pointwise convolution. That is
  /// a plain GEMM unless it `saves_products`.
  void add_with_pointwise(Schedule& schedule, const Filter& filter, bool saves_products) const;
  /// Whether every thread gets enough pixels to be worth a pass over the pointwise weights.
  static bool suits_pointwise(const Schedule& schedule, const ConvolutionShape& shape);
  /// Whether a grouped convolution has groups too narrow for a GEMM, and can run as this.
  static bool suits_groups(const Schedule& schedule, const ConvolutionShape& shape);

 private:
  Phase begin_phase(const Schedule& schedule) const;
  /// Rows are numbered through the batch, and `output` is at the first of them, channel 0.
  void run(const Frame& frame, Range rows, Range channels, float* output, size_t stride) const;

  /// The part of the image that the next band of as many rows is the first to read.
  std::span<const float> input_after(const Frame& frame, Range rows) const;

  const Kernels* kernels_;
  Reduction reduction_;
  ConvolutionShape shape_;
  size_t group_;  ///< As in WindowRow.
  Matrix image_;
  std::optional<Place> weights_;
  std::optional<Place> bias_;
  OutputFunction function_;
  std::vector<float> row_scales_;
  std::vector<float> column_scales_;
};

/// ReduceSum, ReduceMean or ReduceMax along the middle one of a dense view's three axes.
void add_column_reduction(Schedule& schedule, common::Op op, const View& input,
                          const Matrix& output);

/// Repeats each channel, which turns a depth multiplier into a plain depthwise convolution.
View repeat_channels(Schedule& schedule, const View& image, size_t times);

}  // namespace tandem::simd
