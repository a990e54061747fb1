#include "simd/steps/roi_align.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tandem::simd {
namespace {

/// How boxes are sampled along one axis of the images.
struct RoiAxis {
  size_t extent;
  size_t stride;
  size_t bins;
  float ratio;  ///< 0 where it follows the size of a bin.
  float scale;
  bool is_centred;
};

/// The samples of one bin along one axis.
class RoiBin {
 public:
  /// `corners` has the box's start and, two floats on, its end.
  RoiBin(const RoiAxis& axis, const float* corners, size_t bin) : axis_(axis) {
    const float shift = axis.is_centred ? 0.5F : 0;
    start_ = corners[0] * axis.scale - shift;
    const float length = corners[2] * axis.scale - shift - start_;
    size_ = (axis.is_centred ? length : std::max(length, 1.F)) / static_cast<float>(axis.bins);
    count_ = axis.ratio > 0 ? axis.ratio : std::ceil(size_);
    start_ += static_cast<float>(bin) * size_;
  }

  float count() const { return count_; }

  /// Calls visit(offset, next offset, weight of the next) for the samples that the image reaches.
  template <class Visit>
  void for_each_sample(const Visit& visit) const {
    const auto last = static_cast<float>(axis_.extent - 1);
    // A box of any size has few such samples, as they lie over half a pixel apart.
    const bool is_fixed = axis_.ratio > 0;
    const float first = is_fixed ? 0 : std::max(std::floor((-2 - start_) / size_ * count_), 0.F);
    for (size_t i = 0; is_fixed || i < 2 * axis_.extent + 8; ++i) {
      const float number = first + static_cast<float>(i);
      if (!(number < count_)) return;
      const float x = start_ + (number + 0.5F) * size_ / count_;
      if (!(x >= -1 && x <= last + 1)) continue;
      const float place = std::clamp(x, 0.F, last);
      const size_t low = std::min(static_cast<size_t>(place), axis_.extent - 1);
      visit(low * axis_.stride, std::min(low + 1, axis_.extent - 1) * axis_.stride,
            place - static_cast<float>(low));
    }
  }

 private:
  const RoiAxis& axis_;
  float start_;
  float size_;
  float count_;
};

template <bool kTakesLargest>
void pool_roi_bin(const float* image, const RoiBin& rows, const RoiBin& columns, size_t channels,
                  float* __restrict result) {
  const auto join = [](float a, float b) {
    if constexpr (kTakesLargest) return a > b || std::isnan(a) ? a : b;
    return a + b;
  };
  const float count = rows.count() * columns.count();
  const float share = kTakesLargest ? 1 : 1 / count;
  std::fill_n(result, channels, kTakesLargest ? -std::numeric_limits<float>::infinity() : 0);
  size_t inside = 0;
  rows.for_each_sample([&](size_t top, size_t bottom, float down) {
    columns.for_each_sample([&](size_t left, size_t right, float across) {
      const float upper = (1 - down) * share;
      const float lower = down * share;
      const float weights[] = {upper * (1 - across), upper * across, lower * (1 - across),
                               lower * across};
      const float* pixels[] = {image + top + left, image + top + right, image + bottom + left,
                               image + bottom + right};
      for (size_t c = 0; c < channels; ++c) {
        result[c] =
            join(result[c], join(join(weights[0] * pixels[0][c], weights[1] * pixels[1][c]),
                                 join(weights[2] * pixels[2][c], weights[3] * pixels[3][c])));
      }
      ++inside;
    });
  });
  // The samples outside are zeros.
  if (kTakesLargest && (inside == 0 || static_cast<float>(inside) < count)) {
    for (size_t c = 0; c < channels; ++c) result[c] = join(result[c], 0);
  }
}

}  // namespace

void add_roi_align(Schedule& schedule, const sdk::Node& node, const View& images, Place boxes,
                   Place image_numbers, const View& output) {
  const auto axis = [&](size_t index) {
    return RoiAxis{
        images.dims[index],         images.strides[index],
        output.dims[index],         static_cast<float>(node.integer("sampling_ratio")),
        node.real("spatial_scale"), node.text("coordinate_transformation_mode") == "half_pixel"};
  };
  constexpr size_t kUsualTaps = 16;
  schedule.add_loop({.method = "roi align",
                     .cost_ns = schedule.passing_ns(kUsualTaps * output.elements()),
                     .reads = {images.place, boxes, image_numbers},
                     .writes = {output.place}},
                    output.dims[0] * output.dims[1],
                    [=, y = axis(1), x = axis(2), layer = std::string(node.name()),
                     pool = node.text("mode") == "max" ? pool_roi_bin<true> : pool_roi_bin<false>](
                        const Frame& frame, size_t row) {
                      const size_t box = row / y.bins;
                      const std::int64_t number = frame.typed<std::int64_t>(image_numbers)[box];
                      const auto batch = static_cast<std::int64_t>(images.dims[0]);
                      if (number < 0 || number >= batch)
                        return frame.fault->report(layer, number, batch);
                      const float* image =
                          frame.at(images.place) + static_cast<size_t>(number) * images.strides[0];
                      const float* corners = frame.at(boxes) + 4 * box;
                      const RoiBin rows(y, corners + 1, row % y.bins);
                      for (size_t column = 0; column < x.bins; ++column) {
                        pool(image, rows, RoiBin(x, corners, column), images.dims[3],
                             frame.at(output.place) + output.offset_of(row * x.bins + column, 3));
                      }
                    });
}

}  // namespace tandem::simd
