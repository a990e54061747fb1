// QConv and QMatMul as an implicit GEMM that reads the image in place.
#include <algorithm>
#include <cstdlib>

#include "simd/runtime/memory.hpp"
#include "simd/steps/byte_product.hpp"
#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

/// By tap, then word of channels, then column, into zeros. `zero_points` is empty if all are 0. The
/// panel's group is so many `merged` groups of the filter, whose columns ignore each other's
/// channels.
void pack_byte_panel(const std::int8_t* source, const View& filter,
                     const std::vector<int>& zero_points, const BytePanel& panel,
                     int input_zero_point, size_t merged, size_t own_columns, int* packed) {
  const Dims& dims = filter.dims;
  const Dims& strides = filter.strides;
  const size_t channels = dims[1];
  const size_t step = strides[1];
  const size_t taps = dims[2] * dims[3];
  const size_t tap_words = divide_up(merged * channels, kWordBytes);
  const size_t width = panel.width;
  for (size_t column = 0; column < panel.channels.size(); ++column) {
    const size_t filter_index = panel.channels.begin + column;
    const int zero = zero_points.empty() ? 0 : zero_points[filter_index];
    const size_t first = filter_index / own_columns % merged * channels;
    std::int64_t sum = -zero * static_cast<std::int64_t>(taps * channels);
    for (size_t tap = 0; tap < taps; ++tap) {
      const std::int8_t* weights = source + filter.place.offset + filter_index * strides[0] +
                                   tap / dims[3] * strides[2] + tap % dims[3] * strides[3];
      auto* words =
          reinterpret_cast<std::int8_t*>(packed + (kHeaderRows + tap * tap_words) * width);
      const auto weight = [&](size_t c) -> std::int8_t& {
        return words[(c / kWordBytes * width + column) * kWordBytes + c % kWordBytes];
      };
      for (size_t c = 0; zero != 0 && c < tap_words * kWordBytes; ++c)
        weight(c) = static_cast<std::int8_t>(zero);
      for (size_t c = 0; c < channels; ++c) sum += weight(first + c) = weights[c * step];
    }
    packed[column] = static_cast<int>(-input_zero_point * sum);
    packed[width + column] = zero;
  }
}

/// For the centred form of OutlierKernels.
void make_weights_unsigned(int* packed, size_t words, size_t width) {
  std::for_each_n(packed + width, width, [](int& zero_point) { zero_point += kSignFlip; });
  std::for_each_n(reinterpret_cast<Byte*>(packed + kHeaderRows * width), words * width * kWordBytes,
                  [](Byte& weight) { weight ^= kSignFlip; });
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

/// Whether the products save more than it costs to prepare the rows.
bool gains_by_outliers(const ConvolutionShape& shape) {
  constexpr size_t kLeastInputs = 16;
  constexpr size_t kLeastOutputs = 24;
  return shape.group_inputs() >= kLeastInputs && shape.group_outputs() >= kLeastOutputs;
}

/// The ways to multiply bytes, each with a packing of its own.
enum class ByteMethod { kPlain, kOutliers, kCentredOutliers, kSmallWeights };
constexpr const char* kBytePackings[] = {"words", "steps", "unsigned steps", "small words"};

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
                              const ByteView& image, const ByteFilter& filter) {
  const IntegerKernels& kernels = schedule.integers();
  if (kernels.small_weight_qgemm != nullptr && has_small_weights(schedule, filter.weights))
    return ByteMethod::kSmallWeights;
  if (kernels.outliers == nullptr || !gains_by_outliers(shape)) return ByteMethod::kPlain;
  // Up to here, numbers that are not centred have fewer outliers, since they may be twice as large.
  constexpr int kLowZeroPoint = 32;
  const bool is_low =
      image.stored_zero_point() <= kLowZeroPoint && !(filter.dynamic && filter.dynamic->zero_point);
  return is_low ? ByteMethod::kOutliers : ByteMethod::kCentredOutliers;
}

class PackedQGemm {
 public:
  /// The image is padded, with whole words for each group.
  PackedQGemm(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
              const ByteFilter& filter, ByteMethod method)
      : kernels_(&schedule.integers()),
        outliers_(method == ByteMethod::kOutliers          ? &kernels_->outliers->around_zero
                  : method == ByteMethod::kCentredOutliers ? &kernels_->outliers->centred
                                                           : nullptr),
        multiply_(outliers_ != nullptr                  ? outliers_->qgemm
                  : method == ByteMethod::kSmallWeights ? kernels_->small_weight_qgemm
                                                        : kernels_->qgemm),
        has_marks_(method == ByteMethod::kSmallWeights),
        zero_point_(image.stored_zero_point()),
        output_(schedule, filter),
        left_(*image.view.matrix()),
        rows_(shape.pixels()),
        group_stride_(image.view.dims[3] / shape.groups),
        depth_(round_up(shape.group_inputs(), kWordBytes) * shape.window.y.taps *
               shape.window.x.taps),
        segments_(window_segments(shape.window, image.view, group_stride_)),
        origins_(shape, image.view),
        sums_rows_(method == ByteMethod::kCentredOutliers || filter.has_weight_zero_points()),
        panels_{{kernels_->tiling, shape.group_outputs()},
                shape.groups,
                shape.group_outputs(),
                panel_rows()},
        columns_(panels_.columns()) {
    const size_t merged = shape.group_inputs() / filter.weights.dims[1];
    // With a zero point of -1, the offsets are the sums of the columns.
    const int zero = outliers_ != nullptr ? -1 : zero_point_;
    Packing packing{filter.format(kBytePackings[static_cast<int>(method)], zero, shape.groups),
                    columns_ * panel_rows(), panels_.size()};
    packing.pack = [weights = filter.weights,
                    zero_points = std::vector<int>(filter.weight_zero_points.begin(),
                                                   filter.weight_zero_points.end()),
                    panels = panels_, zero, method, merged,
                    own_columns = shape.group_outputs() / merged, rows = panel_rows(),
                    words = depth_ / kWordBytes](const float* source, float* packed, size_t part) {
      const BytePanel panel = panels[part];
      int* const start = reinterpret_cast<int*>(packed) + panel.offset;
      std::fill_n(start, rows * panel.width, 0);
      pack_byte_panel(reinterpret_cast<const std::int8_t*>(source), weights, zero_points, panel,
                      zero, merged, own_columns, start);
      if (method == ByteMethod::kCentredOutliers) make_weights_unsigned(start, words, panel.width);
      if (method == ByteMethod::kSmallWeights)
        append_marks(start + kHeaderRows * panel.width, words, panel.width);
    };
    weights_ = schedule.add_packed_typed(filter.weights, std::move(packing));
  }

  void add_to(Schedule& schedule) && {
    // Requantising a sum costs as much as this many of its products.
    constexpr size_t kEndCost = 24;
    const GemmTiling& tiling = kernels_->tiling;
    Phase phase{.method = outliers_ != nullptr ? "8-bit outlier gemm" : "8-bit gemm",
                .cost_ns = std::max(static_cast<double>(rows_ * (depth_ + kEndCost) * columns_) /
                                        tiling.multiplications_per_ns,
                                    schedule.passing_ns(columns_ * panel_rows())),
                .reads = {left_.place, weights_}};
    output_.declare(phase);
    const GemmBlocking split(schedule, tiling, phase.cost_ns, rows_, depth_ / kWordBytes, columns_,
                             panels_.size(), outliers_ != nullptr);
    phase.items = split.items();
    phase.divides_columns = split.divides_columns();
    const size_t height = split.most_rows();
    if (outliers_ != nullptr)
      prepared_stride_ = kernels_->outliers->row_bytes(prepared_row_.length);
    sums_start_ = height * prepared_stride_ / sizeof(float);
    origins_start_ = sums_start_ + round_up(height + 1, kCacheLineFloats);
    phase.scratch_floats = origins_start_ + origins_.scratch_floats(height);
    phase.run = [self = std::move(*this), split](const Frame& frame, size_t item) {
      self.multiply(frame, split.rows(item), split.panels(item));
    };
    schedule.add(std::move(phase));
  }

 private:
  size_t panel_rows() const {
    const size_t words = depth_ / kWordBytes;
    if (outliers_ != nullptr) return kHeaderRows + round_up(words, kOutlierStep / kWordBytes);
    return kHeaderRows + words +
           (has_marks_ ? divide_up(words, kernels_->tiling.lanes * kWordBytes) : 0);
  }

  /// Sets the part of `args` that describes A. What that takes in the scratch memory also serves
  /// the thread's next item, if it has the same rows.
  void describe_rows(const Frame& frame, Range rows, size_t group, QGemmArgs& args) const {
    const auto content = std::pair<const void*, size_t>(this, group * rows_ + rows.begin);
    const auto last = std::exchange(frame.scratch_content, content);
    float* const origins = frame.scratch + origins_start_;
    if (!origins_.empty() && (last.first != this || last.second % rows_ != rows.begin))
      origins_.write(rows, origins);
    args.a =
        frame.typed(left_.from(origins_.empty() ? rows.begin : 0, group * group_stride_).place);
    args.a_stride = left_.stride;
    args.a_offsets = origins_.empty() ? nullptr : reinterpret_cast<const size_t*>(origins);
    args.segments = segments_.data();
    args.segment_count = segments_.size();
    args.kc = depth_;
    auto* const sums = reinterpret_cast<int*>(frame.scratch + sums_start_);
    if (sums_rows_) args.row_sums = sums;
    if (outliers_ == nullptr) {
      if (sums_rows_ && last != content) kernels_->sum_rows(args, sums);
      return;
    }
    auto* const prepared = reinterpret_cast<Byte*>(frame.scratch);
    int& centre = sums[rows.size()];
    if (last != content) {
      centre =
          outliers_->prepare(args, zero_point_ + output_.dynamic_zero_point(frame), prepared, sums);
    }
    args.centre = centre - zero_point_;
    args.a = prepared;
    args.a_stride = prepared_stride_;
    args.a_offsets = nullptr;
    args.segments = &prepared_row_;
    args.segment_count = 1;
    args.kc = prepared_row_.length;
  }

  void multiply(const Frame& frame, Range rows, Range panels) const {
    QGemmArgs args{.m = rows.size()};
    ByteOutput::ColumnTerms terms;
    for (size_t i = panels.begin, group = SIZE_MAX; i < panels.end; ++i) {
      const BytePanel panel = panels_[i];
      if (std::exchange(group, panel.group) != panel.group) describe_rows(frame, rows, group, args);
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
  const OutlierKernels::Form* outliers_;  ///< Null for the other methods.
  void (*multiply_)(const QGemmArgs&);
  bool has_marks_;
  int zero_point_;
  ByteOutput output_;
  Matrix left_;
  size_t rows_;
  size_t group_stride_;
  size_t depth_;
  std::vector<Segment> segments_;
  WindowOrigins origins_;
  bool sums_rows_;
  BytePanels panels_;
  size_t columns_;
  Place weights_;
  // The scratch memory holds the prepared rows, their sums with the centre, and their origins.
  Segment prepared_row_{0, round_up(depth_, kOutlierStep)};
  size_t prepared_stride_ = 0;
  size_t sums_start_ = 0;
  size_t origins_start_ = 0;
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

void add_byte_convolution(Schedule& schedule, ConvolutionShape shape, ByteView image,
                          const ByteFilter& filter) {
  if (try_byte_winograd(schedule, shape, image, filter)) return;
  // Narrow groups share a vector, at no cost in products.
  while (shape.groups % 2 == 0 && 2 * shape.group_outputs() <= schedule.integers().tiling.lanes)
    shape.groups /= 2;
  const Byte native = schedule.integers().native_flip;
  if (shape.window.is_padded() || !image.view.matrix() || shape.group_inputs() % kWordBytes != 0 ||
      image.quant.flip != native) {
    image.view = add_byte_padding(schedule, image.view, shape, image.quant.flip ^ native,
                                  image.quant.zero_point ^ native);
    image.quant.flip = native;
  }
  PackedQGemm(schedule, shape, image, filter, choose_byte_method(schedule, shape, image, filter))
      .add_to(schedule);
}

}  // namespace tandem::simd
