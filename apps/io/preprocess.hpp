// Turning a picture into a network's input.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <tandem/tensor.hpp>

#include "io/picture.hpp"

namespace tandem::io {

enum class ChannelOrder { kRgb, kBgr };
/// Both are widened when shrinking, as Pillow's are, so that fine detail does not alias.
enum class Filter { kBilinear, kBicubic };

/// An input value is (pixel - mean) * scale, with pixels from 0 to 255. Both are listed in the
/// network's channel order; a grey network uses the first of each.
struct Preprocessing {
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> scale{1, 1, 1};
  ChannelOrder order = ChannelOrder::kRgb;
  /// The share of the shorter side to keep, about the centre (timm's crop_pct). Unset stretches the
  /// whole picture to the input's size.
  std::optional<double> crop;
  Filter filter = Filter::kBilinear;
  bool is_rounded = false;  ///< To the nearest integer, for a quantised input.
};

/// How an input holds pictures: NCHW, NHWC, or either without N. Throws if it has another shape.
struct PictureLayout {
  explicit PictureLayout(const Shape& shape);

  std::size_t batch = 1;
  int channels = 0;
  int height = 0;
  int width = 0;
  bool channels_last = false;
};

/// Fills one place in the batch of `input`.
void write_picture(const Picture& picture, const Preprocessing& preprocessing, Tensor& input,
                   std::size_t batch_index);

/// With the picture in every place of the batch.
Tensor picture_tensor(const Picture& picture, const Preprocessing& preprocessing,
                      const TensorInfo& input);

}  // namespace tandem::io
