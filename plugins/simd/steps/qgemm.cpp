// QConv and QMatMul as an implicit GEMM that reads the image in place.
#include <algorithm>
#include <numeric>

#include "simd/steps/gemm.hpp"
#include "simd/steps/plain_loops.hpp"
#include "simd/steps/quantised.hpp"

namespace tandem::simd {
namespace {

/// The panels of each group in turn.
struct BytePanels {
  Panels of_group;
  size_t groups;
  size_t group_outputs;
  size_t rows;  ///< Of words in a panel, with its header.

  struct Panel {
    size_t group;
    Range channels;  ///< Of the output.
    size_t width;
    size_t offset;  ///< In the packed weights.
  };
  size_t size() const { return groups * of_group.size(); }
  size_t columns() const { return groups * of_group.padded_columns(); }
  Panel operator[](size_t index) const {
    const size_t group = groups == 1 ? 0 : index / of_group.size();
    const Range padded = of_group.padded(index - group * of_group.size());
    const size_t first = group * group_outputs;
    return {group,
            {first + padded.begin, first + std::min(padded.end, group_outputs)},
            padded.size(),
            (group * of_group.padded_columns() + padded.begin) * rows};
  }
};
using BytePanel = BytePanels::Panel;

/// By tap, then word of channels, then column. `zero_points` is empty if all are 0.
void pack_byte_panel(const std::int8_t* source, const View& filter,
                     const std::vector<int>& zero_points, const BytePanel& panel,
                     int input_zero_point, bool is_wide, int* packed) {
  const Dims& dims = filter.dims;
  const Dims& strides = filter.strides;
  const size_t channels = dims[1];
  const size_t step = strides[1];
  const size_t taps = dims[2] * dims[3];
  const size_t tap_words = divide_up(channels, kWordBytes);
  const size_t width = panel.width;
  std::fill_n(packed, (kHeaderRows + taps * tap_words) * width, 0);
  for (size_t column = 0; column < panel.channels.size(); ++column) {
    const size_t filter_index = panel.channels.begin + column;
    const int zero = zero_points.empty() ? 0 : zero_points[filter_index];
    std::int64_t sum = -zero * static_cast<std::int64_t>(taps * channels);
    std::int64_t own_products = 0;
    for (size_t tap = 0; tap < taps; ++tap) {
      const std::int8_t* weights = source + filter.place.offset + filter_index * strides[0] +
                                   tap / dims[3] * strides[2] + tap % dims[3] * strides[3];
      auto* words =
          reinterpret_cast<std::int8_t*>(packed + (kHeaderRows + tap * tap_words) * width + column);
      for (size_t c = 0; c < channels; ++c)
        sum += words[c / kWordBytes * width * kWordBytes + c % kWordBytes] = weights[c * step];
      for (size_t c = 1; is_wide && c < channels; c += 2)
        own_products += weights[(c - 1) * step] * weights[c * step];
    }
    packed[column] = static_cast<int>(-input_zero_point * sum - own_products);
    packed[width + column] = zero;
  }
}

/// Whether the products save more than the pass that widens the image costs.
bool gains_by_widening(const ConvolutionShape& shape, const ByteFilter& filter) {
  const auto& [y, x] = shape.window;
  const size_t uses = shape.group_outputs() * y.taps * x.taps / (y.stride * x.stride);
  return shape.groups == 1 && !filter.has_weight_zero_points() && shape.group_inputs() >= 16 &&
         uses >= 64;
}

/// The three ways to multiply bytes, each with a packing of its own.
enum class ByteMethod { kPlain, kWide, kSevenBits };
constexpr const char* kBytePackings[] = {"words", "wide words", "7-bit words"};

/// Quantisers have an option for such weights, because other runtimes' sums saturate without it.
bool has_seven_bit_weights(const Schedule& schedule, const View& weights) {
  if (!schedule.is_constant(weights.place)) return false;
  const std::optional<sdk::Value> constant = schedule.readable_constant(weights.place);
  if (!constant)
    return schedule.can_pack(weights.place,
                             kBytePackings[static_cast<int>(ByteMethod::kSevenBits)]);
  // Each matrix of a batch would read them all.
  if (constant->elements() != weights.elements()) return false;
  std::int8_t least = 0;
  std::int8_t most = 0;
  for (const std::int8_t weight : constant->read<std::int8_t>()) {
    least = std::min(least, weight);
    most = std::max(most, weight);
    if (most > kSevenBitLimit) return false;
  }
  return least >= -kSevenBitLimit;
}

ByteMethod choose_byte_method(const Schedule& schedule, const ConvolutionShape& shape,
                              const ByteFilter& filter) {
  const IntegerKernels& kernels = schedule.integers();
  if (kernels.seven_bit_qgemm != nullptr && has_seven_bit_weights(schedule, filter.weights))
    return ByteMethod::kSevenBits;
  return kernels.wide != nullptr && gains_by_widening(shape, filter) ? ByteMethod::kWide
                                                                     : ByteMethod::kPlain;
}

View add_widening(Schedule& schedule, const View& image) {
  const size_t channels = image.dims[3];
  Dims dims = image.dims;
  dims[3] = 2 * channels + sizeof(int);
  View wide = schedule.add_byte_temporary(dims, dense_order(4));
  schedule.add_loop({.method = "widen",
                     .cost_ns = schedule.passing_ns(wide.elements() / 2),
                     .reads = {image.place},
                     .writes = {wide.place}},
                    image.elements() / channels,
                    [channels, from = *image.matrix(), to = *wide.matrix(),
                     widen = schedule.integers().wide->widen](const Frame& frame, size_t pixel) {
                      widen(frame.typed(from.from(pixel, 0).place), channels,
                            frame.typed(to.from(pixel, 0).place));
                    });
  return wide;
}

class PackedQGemm {
 public:
  /// The image is padded, with whole words for each group.
  PackedQGemm(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
              ByteFilter filter, ByteMethod method)
      : kernels_(&schedule.integers()),
        multiply_(method == ByteMethod::kWide        ? kernels_->wide->qgemm
                  : method == ByteMethod::kSevenBits ? kernels_->seven_bit_qgemm
                                                     : kernels_->qgemm),
        filter_(std::move(filter)),
        left_(*image.view.matrix()),
        rows_(shape.pixels()),
        group_bytes_(round_up(shape.group_inputs(), kWordBytes)),
        depth_(group_bytes_ * shape.window.y.taps * shape.window.x.taps),
        segments_(window_segments(shape.window, image.view,
                                  group_bytes_ * (method == ByteMethod::kWide ? 2 : 1))),
        origins_(shape, image.view),
        has_weight_zero_points_(filter_.has_weight_zero_points()),
        panels_{{kernels_->tiling, shape.group_outputs()},
                shape.groups,
                shape.group_outputs(),
                panel_rows()},
        columns_(panels_.columns()) {
    const GemmTiling& tiling = kernels_->tiling;
    Packing packing{filter_.format(kBytePackings[static_cast<int>(method)],
                                   image.stored_zero_point(), shape.groups),
                    columns_ * panel_rows(), panels_.size()};
    packing.pack = [weights = filter_.weights,
                    zero_points = has_weight_zero_points_
                                      ? std::vector<int>(filter_.weight_zero_points.begin(),
                                                         filter_.weight_zero_points.end())
                                      : std::vector<int>(),
                    panels = panels_, zero = image.stored_zero_point(),
                    is_wide = method == ByteMethod::kWide](const float* source, float* packed,
                                                           size_t part) {
      pack_byte_panel(reinterpret_cast<const std::int8_t*>(source), weights, zero_points,
                      panels[part], zero, is_wide,
                      reinterpret_cast<int*>(packed) + panels[part].offset);
    };
    weights_ = schedule.add_packed_typed(filter_.weights, std::move(packing));
    if (!filter_.multipliers.empty()) filter_.multipliers.resize(shape.output[3] + tiling.lanes);
  }

  void add_to(Schedule& schedule) && {
    // Requantising a sum costs as much as this many of its products.
    constexpr size_t kEndCost = 24;
    const GemmTiling& tiling = kernels_->tiling;
    Phase phase{.method = "8-bit gemm",
                .cost_ns = std::max(static_cast<double>(rows_ * (depth_ + kEndCost) * columns_) /
                                        tiling.multiplications_per_ns,
                                    schedule.passing_ns(columns_ * panel_rows())),
                .reads = {left_.place, weights_},
                .writes = {filter_.output.place}};
    if (filter_.bias) phase.reads.push_back(*filter_.bias);
    if (filter_.dynamic_zero_point) phase.reads.push_back(*filter_.dynamic_zero_point);
    if (filter_.scales) phase.reads.insert(phase.reads.end(), {*filter_.scales, *filter_.shifts});
    if (filter_.residual) phase.reads.push_back(filter_.addend.place);
    const GemmBlocking split(schedule, tiling, phase.cost_ns, rows_, depth_ / kWordBytes, columns_,
                             panels_.size());
    phase.items = split.items();
    phase.scratch_floats = origins_.scratch_floats(split.most_rows());
    phase.run = [self = std::move(*this), split](const Frame& frame, size_t item) {
      self.multiply(frame, split.rows(item), split.panels(item));
    };
    schedule.add(std::move(phase));
  }

 private:
  size_t panel_rows() const { return kHeaderRows + depth_ / kWordBytes; }

  void multiply(const Frame& frame, Range rows, Range panels) const {
    const bool keeps_sums = filter_.multipliers.empty();
    QGemmArgs args{.m = rows.size(),
                   .a_stride = left_.stride,
                   .a_offsets = origins_.empty() ? nullptr : origins_.write(rows, frame.scratch),
                   .segments = segments_.data(),
                   .segment_count = segments_.size(),
                   .kc = depth_,
                   .has_weight_zero_points = has_weight_zero_points_,
                   .quant = filter_.quant,
                   .residual = filter_.residual ? &*filter_.residual : nullptr,
                   .addend_stride = filter_.addend.stride,
                   .output_stride = filter_.output.stride * (keeps_sums ? sizeof(int) : 1)};
    if (filter_.dynamic_zero_point)
      args.dynamic_zero_point = frame.typed(*filter_.dynamic_zero_point);
    for (size_t i = panels.begin; i < panels.end; ++i) {
      const BytePanel panel = panels_[i];
      const size_t first = panel.channels.begin;
      const Place output = filter_.output.from(rows.begin, first).place;
      args.nr = panel.channels.size();
      args.a = frame.typed(
          left_.from(origins_.empty() ? rows.begin : 0, panel.group * group_bytes_).place);
      args.panel = frame.typed<int>(weights_ + panel.offset);
      if (filter_.bias) args.bias = frame.typed<int>(*filter_.bias + first);
      if (filter_.scales) args.scales = frame.at(*filter_.scales + first);
      if (filter_.shifts) args.shifts = frame.at(*filter_.shifts + first);
      if (!keeps_sums) args.multipliers = &filter_.multipliers[first];
      if (filter_.residual) args.addend = frame.typed(filter_.addend.from(rows.begin, first).place);
      args.output =
          keeps_sums ? reinterpret_cast<Byte*>(frame.typed<int>(output)) : frame.typed(output);
      args.next_weights_size = panel.width * panel_rows();
      args.next_weights = args.panel + args.next_weights_size;
      multiply_(args);
    }
  }

  const IntegerKernels* kernels_;
  void (*multiply_)(const QGemmArgs&);
  ByteFilter filter_;
  Matrix left_;
  size_t rows_;
  size_t group_bytes_;
  size_t depth_;
  std::vector<Segment> segments_;
  WindowOrigins origins_;
  bool has_weight_zero_points_;
  BytePanels panels_;
  size_t columns_;
  Place weights_;
};

}  // namespace

bool ByteFilter::has_weight_zero_points() const {
  // Without an early exit, the loop is vectorised.
  return std::reduce(weight_zero_points.begin(), weight_zero_points.end(), std::int64_t{0},
                     std::bit_or{}) != 0;
}

std::string ByteFilter::format(const char* kind, int input_zero_point, size_t groups) const {
  std::string key = packing_format(kind, {static_cast<size_t>(input_zero_point), groups});
  if (has_weight_zero_points()) key.append(weight_zero_points.begin(), weight_zero_points.end());
  return key;
}

void add_byte_convolution(Schedule& schedule, const ConvolutionShape& shape, ByteView image,
                          const ByteFilter& filter) {
  const Byte native = schedule.integers().native_flip;
  if (shape.window.is_padded() || !image.view.matrix() || shape.group_inputs() % kWordBytes != 0 ||
      image.quant.flip != native) {
    image.view = add_byte_padding(schedule, image.view, shape, image.quant.flip ^ native,
                                  image.quant.zero_point ^ native);
    image.quant.flip = native;
  }
  const ByteMethod method = choose_byte_method(schedule, shape, filter);
  if (method == ByteMethod::kWide) image.view = add_widening(schedule, image.view);
  PackedQGemm(schedule, shape, image, filter, method).add_to(schedule);
}

}  // namespace tandem::simd
