// QConv and QMatMul as an implicit GEMM that reads the image in place.
#include <algorithm>
#include <cstdlib>

#include "simd/steps/byte_product.hpp"
#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

/// By tap, then word of channels, then column. `zero_points` is empty if all are 0. `wide_lanes` is
/// 0 unless the panel is for InnerProductKernels.
void pack_byte_panel(const std::int8_t* source, const View& filter,
                     const std::vector<int>& zero_points, const BytePanel& panel,
                     int input_zero_point, size_t wide_lanes, int* packed) {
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
    size_t places[kWordBytes];
    for (size_t i = 0; i < kWordBytes; ++i) {
      places[i] = wide_lanes == 0 ? column * kWordBytes + i
                                  : column / wide_lanes * wide_lanes * kWordBytes +
                                        (i % 2 * wide_lanes + column % wide_lanes) * 2 + i / 2;
    }
    for (size_t tap = 0; tap < taps; ++tap) {
      const std::int8_t* weights = source + filter.place.offset + filter_index * strides[0] +
                                   tap / dims[3] * strides[2] + tap % dims[3] * strides[3];
      auto* words =
          reinterpret_cast<std::int8_t*>(packed + (kHeaderRows + tap * tap_words) * width);
      for (size_t c = 0; c < channels; ++c)
        sum += words[c / kWordBytes * width * kWordBytes + places[c % kWordBytes]] =
            weights[c * step];
      for (size_t c = 1; wide_lanes != 0 && c < channels; c += 2)
        own_products += weights[(c - 1) * step] * weights[c * step];
    }
    packed[column] = static_cast<int>(-input_zero_point * sum - own_products);
    packed[width + column] = zero;
  }
}

/// Writes the mark of each row of words, after the last row. See kSaturates.
void append_marks(int* packed, size_t words, size_t width) {
  // The products of 255 with weights of one sign that add up to this much fit in 16 bits.
  constexpr int kMostWeight = INT16_MAX / 255;
  const size_t row_bytes = width * kWordBytes;
  auto* const marks = reinterpret_cast<Byte*>(packed + words * width);
  for (size_t word = words; word-- > 0;) {
    const bool is_last = word + 1 == words;
    const auto* row = reinterpret_cast<const std::int8_t*>(packed + word * width);
    const std::int8_t* next = is_last ? row : row + row_bytes;
    // Twice the larger of the positive and the negative weights' sums is |sum| + sum of |weight|.
    int alone = 0;
    int joined = 0;
    for (size_t i = 0; i < row_bytes; i += 2) {
      const int sum = row[i] + row[i + 1];
      const int magnitude = std::abs(row[i]) + std::abs(row[i + 1]);
      alone = std::max(alone, std::abs(sum) + magnitude);
      joined = std::max(joined, std::abs(sum + next[i] + next[i + 1]) + magnitude +
                                    std::abs(next[i]) + std::abs(next[i + 1]));
    }
    if (is_last || joined > 2 * kMostWeight) {
      marks[word] = alone > 2 * kMostWeight ? kSaturates : 0;
    } else {
      const bool continues = word + 2 < words && marks[word + 2] < kSaturates - 1;
      marks[word] = static_cast<Byte>(continues ? marks[word + 2] + 1 : 1);
    }
  }
}

/// Whether the products save more than the pass that widens the image costs.
bool gains_by_widening(const ConvolutionShape& shape) {
  const auto& [y, x] = shape.window;
  const size_t uses = shape.group_outputs() * y.taps * x.taps / (y.stride * x.stride);
  return shape.group_inputs() >= 16 && uses >= (shape.groups == 1 ? 64 : 128);
}

/// The three ways to multiply bytes, each with a packing of its own.
enum class ByteMethod { kPlain, kWide, kSmallWeights };
constexpr const char* kBytePackings[] = {"words", "wide words", "small words"};

/// Whether few of their words saturate. Weights have 7 bits if the quantiser's `reduce_range` was
/// set, and most are small if one scale serves the whole tensor.
bool has_small_weights(const Schedule& schedule, const View& weights) {
  if (!schedule.is_constant(weights.place)) return false;
  const std::optional<sdk::Value> constant = schedule.readable_constant(weights.place);
  if (!constant)
    return schedule.can_pack(weights.place,
                             kBytePackings[static_cast<int>(ByteMethod::kSmallWeights)]);
  // Each matrix of a batch would read them all.
  if (constant->elements() != weights.elements()) return false;
  constexpr int kSevenBitLimit = 64;
  constexpr size_t kSmallMagnitude = 20;
  // A sample will do, since the choice changes no result. The step is prime to the usual widths.
  constexpr size_t kSampleStep = 17;
  const std::vector<std::int8_t> all = constant->read<std::int8_t>();
  int largest = 0;
  size_t total = 0;
  for (size_t i = 0; i < all.size(); i += kSampleStep) {
    largest = std::max(largest, std::abs(all[i]));
    total += static_cast<size_t>(std::abs(all[i]));
  }
  return largest <= kSevenBitLimit || total * kSampleStep <= kSmallMagnitude * all.size();
}

ByteMethod choose_byte_method(const Schedule& schedule, const ConvolutionShape& shape,
                              const ByteFilter& filter) {
  const IntegerKernels& kernels = schedule.integers();
  if (kernels.small_weight_qgemm != nullptr && has_small_weights(schedule, filter.weights))
    return ByteMethod::kSmallWeights;
  return kernels.wide != nullptr && gains_by_widening(shape) ? ByteMethod::kWide
                                                             : ByteMethod::kPlain;
}

size_t wide_bytes(size_t channels) { return 2 * channels + sizeof(int); }

/// Each group of a pixel is widened as a pixel of its own.
View add_widening(Schedule& schedule, const View& image, size_t groups) {
  const size_t channels = image.dims[3] / groups;
  Dims dims = image.dims;
  dims[3] = groups * wide_bytes(channels);
  View wide = schedule.add_byte_temporary(dims, dense_order(4));
  schedule.add_loop({.method = "widen",
                     .cost_ns = schedule.passing_ns(wide.elements() / 2),
                     .reads = {image.place},
                     .writes = {wide.place}},
                    image.elements() / image.dims[3],
                    [channels, groups, from = *image.matrix(), to = *wide.matrix(),
                     widen = schedule.integers().wide->widen](const Frame& frame, size_t pixel) {
                      for (size_t i = 0; i < groups; ++i) {
                        widen(frame.typed(from.from(pixel, i * channels).place), channels,
                              frame.typed(to.from(pixel, i * wide_bytes(channels)).place));
                      }
                    });
  return wide;
}

class PackedQGemm {
 public:
  /// The image is padded, with whole words for each group.
  PackedQGemm(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
              const ByteFilter& filter, ByteMethod method)
      : kernels_(&schedule.integers()),
        multiply_(method == ByteMethod::kWide           ? kernels_->wide->qgemm
                  : method == ByteMethod::kSmallWeights ? kernels_->small_weight_qgemm
                                                        : kernels_->qgemm),
        has_marks_(method == ByteMethod::kSmallWeights),
        output_(schedule, filter),
        left_(*image.view.matrix()),
        rows_(shape.pixels()),
        group_stride_(image.view.dims[3] / shape.groups),
        depth_(round_up(shape.group_inputs(), kWordBytes) * shape.window.y.taps *
               shape.window.x.taps),
        segments_(window_segments(shape.window, image.view,
                                  group_stride_ - (method == ByteMethod::kWide ? sizeof(int) : 0))),
        origins_(shape, image.view),
        has_weight_zero_points_(filter.has_weight_zero_points()),
        panels_{{kernels_->tiling, shape.group_outputs()},
                shape.groups,
                shape.group_outputs(),
                panel_rows()},
        columns_(panels_.columns()) {
    const GemmTiling& tiling = kernels_->tiling;
    Packing packing{filter.format(kBytePackings[static_cast<int>(method)],
                                  image.stored_zero_point(), shape.groups),
                    columns_ * panel_rows(), panels_.size()};
    packing.pack = [weights = filter.weights,
                    zero_points = std::vector<int>(filter.weight_zero_points.begin(),
                                                   filter.weight_zero_points.end()),
                    panels = panels_, zero = image.stored_zero_point(), method,
                    lanes = tiling.lanes,
                    words = depth_ / kWordBytes](const float* source, float* packed, size_t part) {
      const BytePanel panel = panels[part];
      int* const start = reinterpret_cast<int*>(packed) + panel.offset;
      pack_byte_panel(reinterpret_cast<const std::int8_t*>(source), weights, zero_points, panel,
                      zero, method == ByteMethod::kWide ? lanes : 0, start);
      if (method == ByteMethod::kSmallWeights)
        append_marks(start + kHeaderRows * panel.width, words, panel.width);
    };
    weights_ = schedule.add_packed_typed(filter.weights, std::move(packing));
  }

  void add_to(Schedule& schedule) && {
    // Requantising a sum costs as much as this many of its products.
    constexpr size_t kEndCost = 24;
    const GemmTiling& tiling = kernels_->tiling;
    Phase phase{.method = "8-bit gemm",
                .cost_ns = std::max(static_cast<double>(rows_ * (depth_ + kEndCost) * columns_) /
                                        tiling.multiplications_per_ns,
                                    schedule.passing_ns(columns_ * panel_rows())),
                .reads = {left_.place, weights_}};
    output_.declare(phase);
    const GemmBlocking split(schedule, tiling, phase.cost_ns, rows_, depth_ / kWordBytes, columns_,
                             panels_.size());
    phase.items = split.items();
    phase.divides_columns = split.divides_columns();
    phase.scratch_floats = origins_.scratch_floats(split.most_rows()) +
                           (has_weight_zero_points_ ? split.most_rows() : 0);
    phase.run = [self = std::move(*this), split](const Frame& frame, size_t item) {
      self.multiply(frame, split.rows(item), split.panels(item));
    };
    schedule.add(std::move(phase));
  }

 private:
  size_t panel_rows() const {
    const size_t words = depth_ / kWordBytes;
    return kHeaderRows + words +
           (has_marks_ ? divide_up(words, kernels_->tiling.lanes * kWordBytes) : 0);
  }

  void multiply(const Frame& frame, Range rows, Range panels) const {
    QGemmArgs args{.m = rows.size(),
                   .a_stride = left_.stride,
                   .a_offsets = origins_.empty() ? nullptr : origins_.write(rows, frame.scratch),
                   .segments = segments_.data(),
                   .segment_count = segments_.size(),
                   .kc = depth_};
    ByteOutput::ColumnTerms terms;
    for (size_t i = panels.begin; i < panels.end; ++i) {
      const BytePanel panel = panels_[i];
      args.a = frame.typed(
          left_.from(origins_.empty() ? rows.begin : 0, panel.group * group_stride_).place);
      if (has_weight_zero_points_ && (i == panels.begin || panels_[i - 1].group != panel.group)) {
        auto* sums = reinterpret_cast<int*>(frame.scratch + origins_.scratch_floats(rows.size()));
        kernels_->sum_rows(args, sums);
        args.row_sums = sums;
      }
      args.panel = frame.typed<int>(weights_ + panel.offset);
      output_.describe(frame, rows.begin, panel.channels, args, terms);
      args.next_weights_size = panel.width * panel_rows();
      args.next_weights = args.panel + args.next_weights_size;
      multiply_(args);
    }
    output_.finish(frame, rows,
                   {panels_[panels.begin].channels.begin, panels_[panels.end - 1].channels.end});
  }

  const IntegerKernels* kernels_;
  void (*multiply_)(const QGemmArgs&);
  bool has_marks_;
  ByteOutput output_;
  Matrix left_;
  size_t rows_;
  size_t group_stride_;
  size_t depth_;
  std::vector<Segment> segments_;
  WindowOrigins origins_;
  bool has_weight_zero_points_;
  BytePanels panels_;
  size_t columns_;
  Place weights_;
};

}  // namespace

std::string ByteFilter::format(const char* kind, int input_zero_point, size_t groups) const {
  std::string key = packing_format(kind, {static_cast<size_t>(input_zero_point), groups});
  key.append(weight_zero_points.begin(), weight_zero_points.end());
  return key;
}

void drop_idle_taps(ConvolutionShape& shape, View& weights) {
  for (const size_t i : {1, 2}) {
    Axis& axis = i == 1 ? shape.window.y : shape.window.x;
    size_t first = 0;
    for (; axis.taps > 1 && axis.pad >= axis.dilation &&
           (shape.output[i] - 1) * axis.stride < axis.pad;
         --axis.taps, ++first)
      axis.pad -= axis.dilation;
    for (; axis.taps > 1 && axis.pad_end >= axis.dilation &&
           (axis.taps - 1) * axis.dilation >= axis.pad + shape.input[i];
         --axis.taps)
      axis.pad_end -= axis.dilation;
    weights = weights.sliced(i + 1, first, axis.taps);
  }
}

void add_byte_convolution(Schedule& schedule, const ConvolutionShape& shape, ByteView image,
                          const ByteFilter& filter) {
  if (try_byte_winograd(schedule, shape, image, filter)) return;
  const Byte native = schedule.integers().native_flip;
  if (shape.window.is_padded() || !image.view.matrix() || shape.group_inputs() % kWordBytes != 0 ||
      image.quant.flip != native) {
    image.view = add_byte_padding(schedule, image.view, shape, image.quant.flip ^ native,
                                  image.quant.zero_point ^ native);
    image.quant.flip = native;
  }
  const ByteMethod method = choose_byte_method(schedule, shape, filter);
  if (method == ByteMethod::kWide) image.view = add_widening(schedule, image.view, shape.groups);
  PackedQGemm(schedule, shape, image, filter, method).add_to(schedule);
}

}  // namespace tandem::simd
