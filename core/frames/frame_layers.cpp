#include "frames/frame_layers.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "formats/layer_writer.hpp"
#include "graph/symbols.hpp"

namespace tandem::frames {
namespace {

using graph::ValueId;
using Triple = std::array<float, 3>;

constexpr std::int64_t kMostPixelsOnASide = 1 << 15;
constexpr std::int64_t kMostBytesInARow = 1 << 20;
constexpr Triple kGreyOfRgb{0.299F, 0.587F, 0.114F};

bool is_yuv(PixelFormat format) {
  return format == PixelFormat::kNv12 || format == PixelFormat::kYuyv;
}

std::int64_t bytes_per_pixel(PixelFormat format) {
  return format == PixelFormat::kNv12 ? 1 : format == PixelFormat::kYuyv ? 2 : 3;
}

void check_options(const FrameOptions& options) {
  const auto [least, most] = std::minmax(options.width, options.height);
  if (least < 1 || most > kMostPixelsOnASide) {
    fail("a frame has 1 to {} pixels on each side, but this one is {}x{}", kMostPixelsOnASide,
         options.width, options.height);
  }
  if ((is_yuv(options.format) && options.width % 2 != 0) ||
      (options.format == PixelFormat::kNv12 && options.height % 2 != 0)) {
    fail("YUYV needs an even width, and NV12 an even height too, but the frame is {}x{}",
         options.width, options.height);
  }
  const std::int64_t row = options.width * bytes_per_pixel(options.format);
  if (options.stride != 0 && (options.stride < row || options.stride > kMostBytesInARow))
    fail("the stride must be {} to {} bytes, but is {}", row, kMostBytesInARow, options.stride);
  if (!(options.crop >= 0.01 && options.crop <= 1))
    fail("`crop` must be a share from 0.01 to 1, but is {}", options.crop);
  if (options.crop != 1 && options.fit != Fit::kCrop) fail("`crop` needs the fit that crops");
  if (!(options.fill >= 0 && options.fill <= 255))
    fail("`fill` must be from 0 to 255, but is {}", options.fill);
  for (std::size_t i = 0; i < options.mean.size(); ++i)
    if (!std::isfinite(options.mean[i] * options.scale[i])) fail("`mean` or `scale` is not finite");
}

Shape frame_shape(const FrameOptions& options) {
  const std::int64_t pixel = bytes_per_pixel(options.format);
  const std::int64_t row = options.stride != 0 ? options.stride : options.width * pixel;
  if (options.format == PixelFormat::kNv12) return {options.height / 2 * 3, row};
  if (options.stride != 0) return {options.height, row};
  return {options.height, options.width, pixel};
}

/// Red, green and blue are each the sum of Y, U and V times their factors, and an offset.
struct YuvMatrix {
  explicit YuvMatrix(ColourSpace space) {
    const bool is_709 = space == ColourSpace::kBt709;
    const float red = is_709 ? 0.2126F : kGreyOfRgb[0];
    const float blue = is_709 ? 0.0722F : kGreyOfRgb[2];
    const float green = 1 - red - blue;
    const bool is_full = space == ColourSpace::kJpeg;
    const float chroma = is_full ? 2 : 2 * 255.0F / 224;
    y = is_full ? 1 : 255.0F / 219;
    black = is_full ? 0 : -16 * y;
    u = {0, -chroma * blue * (1 - blue) / green, chroma * (1 - blue)};
    v = {chroma * (1 - red), -chroma * red * (1 - red) / green, 0};
    for (std::size_t i = 0; i < offset.size(); ++i) offset[i] = black - 128 * (u[i] + v[i]);
  }

  float y = 1;
  float black = 0;  ///< The offset of a grey.
  Triple u{};
  Triple v{};
  Triple offset{};
};

/// Along one axis, the two pixels of the frame that each pixel of the picture blends.
struct Taps {
  std::vector<std::int32_t> pixels;  ///< All the first ones, and then all the second.
  std::vector<float> weights;        ///< In the same order.
};

/// Where the bytes of one colour or component lie in a row.
struct Lane {
  std::int32_t first = 0;
  std::int32_t step = 1;
  std::int32_t pixels_per_sample = 1;
};

}  // namespace

/// Bilinear sampling picks four bytes for each number of the picture, and only those become floats.
/// So the cost follows the picture's size, and hardly the frame's.
class FrameLayers::Writer {
 public:
  Writer(const FrameLayers& stage, LayerWriter& layer)
      : stage_(stage),
        options_(stage.options_),
        layer_(layer),
        x_(taps_of(stage.x_, options_.width)),
        y_(taps_of(stage.y_, options_.height)) {}

  ValueId picture(ValueId frame, DataType type) {
    const Shape& shape = stage_.frame_.shape;
    frame = layer_.reshape(frame, {shape[0], Dims(shape).count() / shape[0]});
    ValueId planes = is_yuv(options_.format) ? planes_of_yuv(frame) : planes_of_rgb(frame);

    const Extent &x = stage_.x_, &y = stage_.y_;
    const std::int64_t below = stage_.height_ - y.start - y.size;
    const std::int64_t right = stage_.width_ - x.start - x.size;
    planes = layer_.pad(planes, {0, 0, y.start, x.start, 0, 0, below, right},
                        layer_.scalar(options_.fill));
    if (options_.mean != Triple{0, 0, 0})
      planes = layer_.add("Sub", {planes, per_channel(options_.mean)});
    if (options_.scale != Triple{1, 1, 1})
      planes = layer_.add("Mul", {planes, per_channel(options_.scale)});
    planes = layer_.cast_to_nearest(planes, type);
    if (stage_.channels_last_)
      planes = layer_.add("Transpose", {planes}, {{"perm", graph::Ints{0, 2, 3, 1}}});
    return layer_.reshape(planes, stage_.picture_.shape);
  }

 private:
  static Taps taps_of(const Extent& extent, std::int64_t frame_size) {
    const auto size = static_cast<std::size_t>(extent.size);
    const auto last = static_cast<double>(frame_size - 1);
    Taps taps{std::vector<std::int32_t>(2 * size), std::vector<float>(2 * size)};
    for (std::size_t i = 0; i < size; ++i) {
      const double centre = extent.frame_start + (i + 0.5) * extent.frame_size / extent.size;
      const double place = std::clamp(centre - 0.5, 0.0, last);
      taps.pixels[i] = static_cast<std::int32_t>(place);
      taps.pixels[size + i] = static_cast<std::int32_t>(std::ceil(place));
      taps.weights[size + i] = static_cast<float>(place - std::floor(place));
      taps.weights[i] = 1 - taps.weights[size + i];
    }
    return taps;
  }

  ValueId per_channel(const Triple& numbers) {
    const std::vector<float> used(numbers.begin(), numbers.begin() + stage_.channels_);
    return layer_.add_constant(constant_of(used, {1, stage_.channels_, 1, 1}));
  }

  ValueId per_colour(Triple red_first) {
    if (options_.network_takes_bgr) std::ranges::reverse(red_first);
    return per_channel(red_first);
  }

  ValueId pick(ValueId bytes, std::int64_t axis, const Taps& taps, const Lane& lane) {
    std::vector<std::int32_t> places = taps.pixels;
    for (std::int32_t& place : places)
      place = lane.first + place / lane.pixels_per_sample * lane.step;
    const ValueId indices = layer_.add_constant(constant_of(places, {std::ssize(places)}));
    return layer_.add("Gather", {bytes, indices}, {{"axis", axis}});
  }

  /// Adds the two halves of an axis, each times its weights.
  ValueId blend(ValueId samples, std::size_t axis, const Taps& taps) {
    const std::int64_t size = std::ssize(taps.weights) / 2;
    const auto half = [&](std::int64_t first) {
      const auto begin = taps.weights.begin() + first;
      const std::vector<float> weights(begin, begin + size);
      const Shape shape = axis == 0 ? Shape{size, 1} : Shape{1, size};
      return layer_.add("Mul", {layer_.slice_axis(samples, axis, first, size),
                                layer_.add_constant(constant_of(weights, shape))});
    };
    const ValueId front = half(0);
    return layer_.add("Add", {front, half(size)});
  }

  /// 1 x 1 x height x width floats.
  ValueId plane(ValueId rows, const Lane& lane) {
    const ValueId samples = layer_.cast(pick(rows, 1, x_, lane), DataType::kFloat32);
    return layer_.reshape(blend(blend(samples, 0, y_), 1, x_),
                          {1, 1, stage_.y_.size, stage_.x_.size});
  }

  ValueId planes_of_rgb(ValueId frame) {
    const ValueId rows = pick(frame, 0, y_, {});
    std::vector<ValueId> colours;
    for (const std::int32_t colour : {0, 1, 2})
      colours.push_back(
          plane(rows, {options_.format == PixelFormat::kBgr ? 2 - colour : colour, 3}));
    if (stage_.channels_ == 1) {
      for (std::size_t i = 0; i < colours.size(); ++i)
        colours[i] = layer_.scale(colours[i], kGreyOfRgb[i]);
      return layer_.add("Add", {layer_.add("Add", {colours[0], colours[1]}), colours[2]});
    }
    if (options_.network_takes_bgr) std::ranges::reverse(colours);
    return layer_.add("Concat", colours, {{"axis", std::int64_t{1}}});
  }

  ValueId planes_of_yuv(ValueId frame) {
    const bool is_packed = options_.format == PixelFormat::kYuyv;
    const YuvMatrix matrix(options_.colour_space);
    ValueId rows = pick(frame, 0, y_, {});
    ValueId sum = layer_.scale(plane(rows, {0, is_packed ? 2 : 1}), matrix.y);
    if (stage_.channels_ == 1) {
      sum = layer_.add("Add", {sum, layer_.scalar(matrix.black)});
    } else {
      if (!is_packed) rows = pick(frame, 0, y_, {static_cast<std::int32_t>(options_.height), 1, 2});
      const ValueId u = plane(rows, is_packed ? Lane{1, 4, 2} : Lane{0, 2, 2});
      const ValueId v = plane(rows, is_packed ? Lane{3, 4, 2} : Lane{1, 2, 2});
      sum = layer_.add("Add", {layer_.add("Mul", {u, per_colour(matrix.u)}), sum});
      sum = layer_.add("Add", {layer_.add("Mul", {v, per_colour(matrix.v)}), sum});
      sum = layer_.add("Add", {sum, per_colour(matrix.offset)});
    }
    return layer_.add("Clip", {sum}, {{"min", 0.0F}, {"max", 255.0F}});
  }

  const FrameLayers& stage_;
  const FrameOptions& options_;
  LayerWriter& layer_;
  Taps x_;
  Taps y_;
};

FrameLayers::FrameLayers(FrameOptions options, TensorInfo picture)
    : options_(std::move(options)), picture_(std::move(picture)) {
  check_options(options_);
  frame_ = {picture_.name, DataType::kUint8, frame_shape(options_)};

  Shape shape = picture_.shape;
  if (std::ranges::count(shape, graph::kOpen) != 0)
    fail("it leaves the picture's size open; give that in `shapes` or `dimensions`");
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  const auto counts_channels = [](std::int64_t size) { return size == 1 || size == 3; };
  if (shape.size() != 4 || shape[0] != 1 || std::ranges::min(shape) < 1 ||
      !(counts_channels(shape[1]) || counts_channels(shape[3])) ||
      picture_.type == DataType::kBool) {
    fail("it is {} {}, and not one NCHW or NHWC picture with 1 or 3 channels",
         to_string(picture_.type), to_string(picture_.shape));
  }
  channels_last_ = !counts_channels(shape[1]);
  channels_ = shape[channels_last_ ? 3 : 1];
  height_ = shape[channels_last_ ? 1 : 2];
  width_ = shape[channels_last_ ? 2 : 3];
  fit();
}

void FrameLayers::fit() {
  x_ = {0, static_cast<double>(options_.width), 0, width_};
  y_ = {0, static_cast<double>(options_.height), 0, height_};
  // In pixels of the frame for one of the picture.
  const double across = x_.frame_size / width_;
  const double down = y_.frame_size / height_;
  for (Extent* extent : {&x_, &y_}) {
    if (options_.fit == Fit::kCrop) {
      const double kept = extent->size * std::min(across, down) * options_.crop;
      extent->frame_start = (extent->frame_size - kept) / 2;
      extent->frame_size = kept;
    } else if (options_.fit == Fit::kLetterbox) {
      const std::int64_t shown =
          std::max<std::int64_t>(std::llround(extent->frame_size / std::max(across, down)), 1);
      extent->start = (extent->size - shown) / 2;
      extent->size = shown;
    }
  }
}

FrameMapping FrameLayers::mapping() const {
  const double x_scale = x_.frame_size / x_.size;
  const double y_scale = y_.frame_size / y_.size;
  return {.left = x_.frame_start - x_.start * x_scale,
          .top = y_.frame_start - y_.start * y_scale,
          .x_scale = x_scale,
          .y_scale = y_scale,
          .width = width_,
          .height = height_};
}

void FrameLayers::put_before(graph::Graph& graph, std::size_t input) const {
  UniqueNames names;
  for (const graph::Node& node : graph.nodes) names.claim(node.name);
  const std::ptrdiff_t own_nodes = std::ssize(graph.nodes);
  const ValueId taken = graph.inputs.at(input).value;
  const ValueId frame = graph.add_input(frame_.name + "/bytes", frame_.type, frame_.shape);
  std::erase_if(graph.inputs, [&](const graph::Port& port) { return port.value == frame; });
  graph.inputs[input] = {graph.inputs[input].name, frame, frame_.type};

  LayerWriter layer(graph, names, names.claim(kLayerName));
  const ValueId made = Writer(*this, layer).picture(frame, graph.values[taken].type);
  layer.finish();
  for (graph::Node& node : graph.nodes) std::ranges::replace(node.inputs, taken, made);
  for (graph::Port& port : graph.outputs)
    if (port.value == taken) port.value = made;
  std::rotate(graph.nodes.begin(), graph.nodes.begin() + own_nodes, graph.nodes.end());
}

}  // namespace tandem::frames
