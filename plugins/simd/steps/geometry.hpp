// What the steps for convolutions, pooling and matrix products share. Their images are views with
// the axes batch, row, column, channel.
#pragma once

#include <optional>
#include <tandem/common/layer.hpp>

#include "simd/steps/elementwise.hpp"

namespace tandem::simd {

using Axis = common::WindowAxis;
using common::Window;

/// The sizes of a convolution.
struct ConvolutionShape {
  Window window;
  size_t groups;
  Dims input;
  Dims output;

  size_t group_inputs() const { return input[3] / groups; }
  size_t group_outputs() const { return output[3] / groups; }
  size_t pixels() const { return output[0] * output[1] * output[2]; }
  size_t depth() const { return group_inputs() * window.y.taps * window.x.taps; }
  bool is_depthwise() const { return groups > 1 && group_inputs() == 1; }
};

/// Where a step's sums go: output = function(sum + bias + addend).
struct Destination {
  Matrix output;
  std::optional<Place> bias;
  std::optional<Matrix> addend;
  OutputFunction function;

  Destination from(size_t row, size_t column) const;
  /// Notes what the phase reads and writes through this.
  void declare(Phase& phase) const;
  /// Call this once the phase's other reads are declared.
  void allow_in_place(const Schedule& schedule, Phase& phase, size_t rows, size_t columns) const;
};

/// Copies an image into a dense one of the given height and width, with zeros around it. The window
/// gives the leading pads. Each cell of stride x stride pixels becomes one pixel if `fold` is set.
View add_padding(Schedule& schedule, const View& image, const Window& window, size_t height,
                 size_t width, bool fold);

/// The image as a matrix with the window's padding, which is a copy only if it must be.
View as_padded_rows(Schedule& schedule, const View& image, const Window& window);

/// The taps of one window that fall in `area`, which counts from the start of the padding.
Range taps_within(const Axis& axis, size_t position, Range area);
/// What a mean divides by.
size_t counted_taps(const Axis& axis, size_t position, size_t input, bool counts_padding);

}  // namespace tandem::simd
