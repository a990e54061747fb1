// Giving a network a camera's frames as they come. docs/frames.md describes the layers.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tandem/network.hpp>

namespace tandem {

enum class PixelFormat {
  kRgb,
  kBgr,
  kNv12,  ///< The rows of Y, and then half as many rows of U and V in turn.
  kYuyv,  ///< Y, U, Y, V for each two pixels.
};

/// How YUV stands for colours. The first two have Y from 16 to 235, and JPEG's from 0 to 255.
enum class ColourSpace { kBt601, kBt709, kJpeg };

enum class Fit {
  kStretch,
  kCrop,       ///< Keeps the proportions, and only the middle of the frame.
  kLetterbox,  ///< Keeps the proportions and the whole frame, between two bars.
};

struct FrameOptions {
  PixelFormat format = PixelFormat::kRgb;
  std::int64_t width = 0;
  std::int64_t height = 0;
  /// The bytes from the start of one row to the next. 0 means that rows have no padding.
  std::int64_t stride = 0;
  ColourSpace colour_space = ColourSpace::kBt601;

  Fit fit = Fit::kStretch;
  double crop = 1;  ///< For kCrop: the share of the largest part that fits.
  float fill = 0;   ///< For kLetterbox: the grey of the bars, from 0 to 255.

  /// The network gets (pixel - mean) * scale, with pixels from 0 to 255, in its channel order.
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> scale{1, 1, 1};
  bool network_takes_bgr = false;
  std::string input{};  ///< The one that takes the picture. Empty means the first.
};

/// The point x, y of the network's picture is left + x * x_scale, top + y * y_scale in the frame.
/// Both count pixels from the picture's corner.
struct FrameMapping {
  double left = 0;
  double top = 0;
  double x_scale = 1;
  double y_scale = 1;
  std::int64_t width = 0;  ///< Of the network's picture.
  std::int64_t height = 0;
};

struct FramedNetwork {
  Network network;
  FrameMapping mapping;
};

/// A copy whose input takes a frame's bytes, with layers named "frame" that make the picture. The
/// input keeps its name, and is uint8: height x width x 3 for RGB and BGR, and x 2 for YUYV. For
/// NV12, or with a stride, it is rows x the bytes of a row.
TANDEM_API FramedNetwork with_frame_input(const Network& network, const FrameOptions& options);

}  // namespace tandem
