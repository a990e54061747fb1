// RoiAlign: each bin of a box is the mean or the maximum of a grid of bilinear samples.
#include <algorithm>
#include <limits>
#include <string>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

struct BilinearSample {
  Index pixels[2];
  double weights[2];
};

/// One bin along one axis.
struct BinSamples {
  double count = 0;
  std::vector<BilinearSample> inside;  ///< The others count as zero.
};

/// Positions are computed in float32, since their rounding decides how many samples there are.
BinSamples sample_bin(float start, float bin_size, Index bin, Index ratio, Index extent) {
  const float count = ratio > 0 ? static_cast<float>(ratio) : std::ceil(bin_size);
  if (!(count >= 1) || !std::isfinite(start + bin_size)) return {};
  start += static_cast<float>(bin) * bin_size;
  const auto last = static_cast<float>(extent - 1);
  // A box of any size has few samples inside, as they lie over half a pixel apart.
  const float first = ratio > 0 ? 0 : std::max(std::floor((-2 - start) / bin_size * count), 0.F);
  BinSamples samples{count, {}};
  for (Index i = 0; i < (ratio > 0 ? ratio : 2 * extent + 8); ++i) {
    const float number = first + static_cast<float>(i);
    const float x = start + (number + 0.5F) * bin_size / count;
    if (!(number < count && x >= -1 && x <= last + 1)) continue;
    const double place = std::clamp(x, 0.F, last);
    const Index low = std::min(static_cast<Index>(place), extent - 1);
    const double fraction = place - static_cast<double>(low);
    samples.inside.push_back({{low, std::min(low + 1, extent - 1)}, {1 - fraction, fraction}});
  }
  return samples;
}

double pool_bin(const float* plane, Index width, const BinSamples& rows, const BinSamples& columns,
                bool takes_largest) {
  const double count = rows.count * columns.count;
  const auto inside = static_cast<double>(rows.inside.size() * columns.inside.size());
  if (inside == 0) return 0;
  double sum = 0;
  double largest = inside < count ? 0 : -std::numeric_limits<double>::infinity();
  for (const BilinearSample& y : rows.inside) {
    for (const BilinearSample& x : columns.inside) {
      for (int corner = 0; corner < 4; ++corner) {
        const double term = y.weights[corner / 2] * x.weights[corner % 2] *
                            plane[y.pixels[corner / 2] * width + x.pixels[corner % 2]];
        sum += term;
        largest = maximum(largest, term);
      }
    }
  }
  return takes_largest ? largest : sum / count;
}

}  // namespace

Kernel roi_align(const sdk::Node& node) {
  const Dims x = dims_of(node.input(0));
  const Index bins[2] = {node.integer("output_height"), node.integer("output_width")};
  const Index ratio = node.integer("sampling_ratio");
  const float scale = node.real("spatial_scale");
  const bool takes_largest = node.text("mode") == "max";
  const bool is_centred = node.text("coordinate_transformation_mode") == "half_pixel";
  const Index boxes = node.output().dim(0);
  return [=, layer = std::string(node.name())](const Operands& operands) {
    const std::span images(reinterpret_cast<const std::int64_t*>(operands.inputs[2]), boxes);
    for (const Index image : images) {
      if (image >= 0 && image < x[0]) continue;
      throw sdk::Failure(TANDEM_INVALID_ARGUMENT,
                         "layer '" + layer + "': index " + std::to_string(image) +
                             " is out of range for " + std::to_string(x[0]) + " elements");
    }
    operands.host.parallel_for(boxes, [&](Index box) {
      const auto samples_of = [&](int axis, Index bin) {
        const float* corners = operands.floats(1) + 4 * box + 1 - axis;
        const float shift = is_centred ? 0.5F : 0;
        const float start = corners[0] * scale - shift;
        const float length = corners[2] * scale - shift - start;
        const float bin_size =
            (is_centred ? length : std::max(length, 1.F)) / static_cast<float>(bins[axis]);
        return sample_bin(start, bin_size, bin, ratio, x[2 + axis]);
      };
      for (Index bin = 0; bin < bins[0] * bins[1]; ++bin) {
        const BinSamples rows = samples_of(0, bin / bins[1]);
        const BinSamples columns = samples_of(1, bin % bins[1]);
        for (Index c = 0; c < x[1]; ++c) {
          const float* plane = operands.floats(0) + (images[box] * x[1] + c) * x[2] * x[3];
          operands.result()[(box * x[1] + c) * bins[0] * bins[1] + bin] =
              static_cast<float>(pool_bin(plane, x[3], rows, columns, takes_largest));
        }
      }
    });
  };
}

}  // namespace tandem::reference
