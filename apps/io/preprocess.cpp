#include "io/preprocess.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/messages.hpp"

namespace tandem::io {
namespace {

/// The source pixels that make one pixel of the result, along one axis.
struct Taps {
  int first = 0;
  std::vector<float> weights;
};

double filter_weight(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  // The Catmull-Rom spline.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// For the middle `kept` pixels of an axis that is resized from `source` pixels to `resized`.
std::vector<Taps> axis_taps(Filter filter, int source, double resized, int kept) {
  const double step = source / resized;
  const double widening = std::max(step, 1.0);
  const double reach = (filter == Filter::kBilinear ? 1 : 2) * widening;
  const double offset = std::nearbyint((resized - kept) / 2);

  std::vector<Taps> axis(kept);
  for (int index = 0; index < kept; ++index) {
    Taps& taps = axis[index];
    const double centre = (offset + index + 0.5) * step;
    taps.first = std::max(0, static_cast<int>(std::lround(centre - reach)));
    const int end = std::min(source, static_cast<int>(std::lround(centre + reach)));
    for (int at = taps.first; at < end; ++at)
      taps.weights.push_back(filter_weight(filter, (at + 0.5 - centre) / widening));
    const float total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0f);
    for (float& weight : taps.weights) weight /= total;
  }
  return axis;
}

/// Resamples each row and transposes, so that two calls resize a picture. Rounding to 8 bits after
/// each is what Pillow does, and so what most networks were trained on.
Picture resample_rows_to_columns(const Picture& source, const std::vector<Taps>& axis) {
  const std::size_t channels = source.channels;
  Picture result{source.height, static_cast<int>(axis.size()), source.channels};
  result.pixels.resize(axis.size() * source.height * channels);
  for (std::size_t y = 0; y < static_cast<std::size_t>(source.height); ++y) {
    for (std::size_t x = 0; x < axis.size(); ++x) {
      const Taps& taps = axis[x];
      const std::uint8_t* from = &source.pixels[(y * source.width + taps.first) * channels];
      for (std::size_t channel = 0; channel < channels; ++channel) {
        float sum = 0.5f;
        for (std::size_t tap = 0; tap < taps.weights.size(); ++tap)
          sum += taps.weights[tap] * from[tap * channels + channel];
        result.pixels[(x * source.height + y) * channels + channel] =
            static_cast<std::uint8_t>(std::clamp(sum, 0.0f, 255.0f));
      }
    }
  }
  return result;
}

Picture fitted(const Picture& picture, const Preprocessing& preprocessing, int width, int height) {
  double resized_width = width;
  double resized_height = height;
  if (const auto crop = preprocessing.crop) {
    if (!(*crop > 0 && *crop <= 1)) fail("a crop of {} is not above 0 and at most 1", *crop);
    // The smallest size with the picture's proportions that covers the uncropped input.
    resized_width = std::floor(width / *crop);
    resized_height = std::floor(height / *crop);
    if (resized_width * picture.height > resized_height * picture.width)
      resized_height = std::floor(resized_width * picture.height / picture.width);
    else
      resized_width = std::floor(resized_height * picture.width / picture.height);
  }
  const Filter filter = preprocessing.filter;
  const Picture turned =
      resample_rows_to_columns(picture, axis_taps(filter, picture.width, resized_width, width));
  return resample_rows_to_columns(turned,
                                  axis_taps(filter, picture.height, resized_height, height));
}

/// One of the network's channels, from a grey or RGB pixel.
int channel_value(std::span<const std::uint8_t> pixel, int channel, int channels,
                  ChannelOrder order) {
  if (pixel.size() == 1) return pixel[0];
  if (channels == 1) return (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
  return pixel[order == ChannelOrder::kBgr ? 2 - channel : channel];
}

}  // namespace

PictureLayout::PictureLayout(const Shape& shape) {
  const auto is_channel_count = [](std::int64_t size) { return size == 1 || size == 3; };
  Shape full = shape;
  if (full.size() == 3) full.insert(full.begin(), 1);
  if (full.size() != 4 || std::ranges::min(full) <= 0 ||
      !(is_channel_count(full[1]) || is_channel_count(full[3])))
    fail("a picture cannot fill the shape {}, which is not NCHW or NHWC with 1 or 3 channels",
         to_string(shape));
  channels_last = !is_channel_count(full[1]);
  batch = full[0];
  channels = static_cast<int>(full[channels_last ? 3 : 1]);
  height = static_cast<int>(full[channels_last ? 1 : 2]);
  width = static_cast<int>(full[channels_last ? 2 : 3]);
}

void write_picture(const Picture& picture, const Preprocessing& preprocessing, Tensor& input,
                   std::size_t batch_index) {
  const PictureLayout layout(input.shape());
  if (batch_index >= layout.batch) fail("a batch of {} has no place {}", layout.batch, batch_index);
  const Picture resized = fitted(picture, preprocessing, layout.width, layout.height);

  const std::size_t area = std::size_t{1} * layout.height * layout.width;
  std::vector<float> values(area * layout.channels);
  for (std::size_t at = 0; at < area; ++at) {
    const auto pixel = std::span(resized.pixels).subspan(at * resized.channels, resized.channels);
    for (int channel = 0; channel < layout.channels; ++channel) {
      const int value = channel_value(pixel, channel, layout.channels, preprocessing.order);
      values[layout.channels_last ? at * layout.channels + channel : channel * area + at] =
          (value - preprocessing.mean[channel]) * preprocessing.scale[channel];
    }
  }
  if (preprocessing.is_rounded)
    for (float& value : values) value = std::round(value);
  const Tensor converted =
      Tensor(DataType::kFloat32, {std::ssize(values)}, std::as_writable_bytes(std::span(values)))
          .converted(input.type());
  std::ranges::copy(converted.bytes(), &input.bytes()[batch_index * converted.bytes().size()]);
}

Tensor picture_tensor(const Picture& picture, const Preprocessing& preprocessing,
                      const TensorInfo& input) {
  return in_context(fmt::format("input '{}'", input.name), [&] {
    Tensor tensor(input.type, input.shape);
    const std::size_t batch = PictureLayout(input.shape).batch;
    for (std::size_t index = 0; index < batch; ++index)
      write_picture(picture, preprocessing, tensor, index);
    return tensor;
  });
}

}  // namespace tandem::io
