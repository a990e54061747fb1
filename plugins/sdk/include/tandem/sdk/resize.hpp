// Which input pixels each output pixel of a Resize blends. The arithmetic is exact, so that every
// plugin picks the same nearest pixel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tandem/sdk/graph.hpp>
#include <vector>

namespace tandem::sdk {

/// Stands for input[first] * (1 - weight) + input[second] * weight. Both indices are in range.
/// The weight is 0 exactly when they are equal, as they always are in the nearest mode.
struct ResizeTap {
  std::int32_t first;
  std::int32_t second;
  float weight;
};

/// One for each of `output` positions. The texts are the values of Resize's attributes.
inline std::vector<ResizeTap> resize_taps(std::int64_t input, std::int64_t output,
                                          std::string_view mode, std::string_view transformation,
                                          std::string_view nearest_mode) {
  // Position i lies at (i * slope + offset) / unit in the input.
  const bool aligned = transformation == "align_corners";
  const std::int64_t slope = 2 * (aligned ? input - 1 : input);
  const std::int64_t unit = 2 * (aligned ? std::max<std::int64_t>(output - 1, 1) : output);
  const std::int64_t offset = transformation == "half_pixel" ? input - output : 0;
  const std::int64_t rounding = nearest_mode == "floor"               ? 0
                                : nearest_mode == "ceil"              ? unit - 1
                                : nearest_mode == "round_prefer_ceil" ? unit / 2
                                                                      : unit / 2 - 1;
  const bool is_nearest = mode == "nearest";
  std::vector<ResizeTap> taps(static_cast<std::size_t>(output));
  for (std::int64_t i = 0; i < output; ++i) {
    const std::int64_t place = std::clamp<std::int64_t>(i * slope + offset, 0, (input - 1) * unit) +
                               (is_nearest ? rounding : 0);
    const auto first = static_cast<std::int32_t>(place / unit);
    const double weight =
        is_nearest ? 0 : static_cast<double>(place % unit) / static_cast<double>(unit);
    taps[static_cast<std::size_t>(i)] = {first, weight == 0 ? first : first + 1,
                                         static_cast<float>(weight)};
  }
  return taps;
}

/// For the rows (axis 0) or the columns (axis 1) of a Resize node. Reads all its attributes.
inline std::vector<ResizeTap> resize_taps(const Node& node, std::size_t axis) {
  return resize_taps(node.input(0).dim(2 + axis), node.integers("sizes")[axis], node.text("mode"),
                     node.text("coordinate_transformation_mode"), node.text("nearest_mode"));
}

}  // namespace tandem::sdk
