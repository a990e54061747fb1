// Depthwise convolution and pooling in 8 bits.
#include <algorithm>

#include "simd/steps/plain_loops.hpp"
#include "simd/steps/quantised.hpp"

namespace tandem::simd {
namespace {

ByteView as_native(Schedule& schedule, ByteView image) {
  const Byte native = schedule.integers().native_flip;
  if (image.quant.flip == native) return image;
  const View copy = schedule.add_byte_temporary(image.view.dims, dense_order(4));
  add_byte_copy(schedule, image.view, copy, kSignFlip);
  image.quant.flip = native;
  return {copy, image.quant};
}

/// Neighbours in an output row whose windows meet the padding alike.
struct Span {
  Range columns;
  Range taps;
  size_t counted;
};

struct WindowCounts {
  size_t real;
  size_t divisor;
};

class WindowWalk {
 public:
  /// With `padding`, a tap outside the image reads that byte. Otherwise it is left out.
  WindowWalk(const ConvolutionShape& shape, const View& image, std::optional<Byte> padding,
             bool counts_padding)
      : shape_(shape),
        image_(*image.matrix()),
        keeps_padding_(padding.has_value()),
        counts_padding_(counts_padding),
        blank_((shape.output[2] - 1) * shape.window.x.stride * image_.stride + shape.output[3],
               padding.value_or(0)) {
    const Axis& x = shape.window.x;
    for (size_t i = 0; i < shape.output[2]; ++i) {
      const Span span{{i, i + 1},
                      taps_within(x, i, {x.pad, x.pad + shape.input[2]}),
                      counted_taps(x, i, shape.input[2], counts_padding)};
      if (i != 0 && span.taps == spans_.back().taps && span.counted == spans_.back().counted) {
        ++spans_.back().columns.end;
      } else {
        spans_.push_back(span);
      }
    }
  }

  /// Calls body(frame, windows, counts) for each span. The list of taps ends with bytes of padding,
  /// or of 0, up to a whole word.
  template <class Body>
  void add_to(Schedule& schedule, Phase phase, const Matrix& output, const QuantParams& quant,
              const Body& body) const {
    const size_t taps = round_up(shape_.window.y.taps * shape_.window.x.taps, kWordBytes);
    phase.cost_ns = schedule.passing_ns(product_of(shape_.output) * (taps + 8) / 100);
    phase.scratch_floats = taps * sizeof(void*) / sizeof(float);
    phase.reads.push_back(image_.place);
    phase.writes = {output.place};
    schedule.add_loop(std::move(phase), shape_.output[0] * shape_.output[1],
                      [=, self = *this](const Frame& frame, size_t row) {
                        self.walk(frame, row, output, quant, body);
                      });
  }

 private:
  template <class Body>
  void walk(const Frame& frame, size_t row, const Matrix& output, const QuantParams& quant,
            const Body& body) const {
    const auto& [y, x] = shape_.window;
    const size_t position = row % shape_.output[1];
    const Range rows = taps_within(y, position, {y.pad, y.pad + shape_.input[1]});
    const size_t counted = counted_taps(y, position, shape_.input[1], counts_padding_);
    const size_t top = row / shape_.output[1] * shape_.input[1] + position * y.stride - y.pad;
    auto** const taps = reinterpret_cast<const Byte**>(frame.scratch);
    for (const Span& span : spans_) {
      const size_t corner = top * shape_.input[2] + span.columns.begin * x.stride - x.pad;
      size_t count = 0;
      for (size_t i = 0; i < y.taps; ++i) {
        for (size_t j = 0; j < x.taps; ++j) {
          if (rows.holds(i) && span.taps.holds(j)) {
            taps[count++] = frame.typed(
                image_.from(corner + i * y.dilation * shape_.input[2] + j * x.dilation, 0).place);
          } else if (keeps_padding_) {
            taps[count++] = blank_.data();
          }
        }
      }
      while (count % kWordBytes != 0) taps[count++] = blank_.data();
      body(frame,
           ByteWindows{.pixels = span.columns.size(),
                       .channels = shape_.output[3],
                       .taps = taps,
                       .tap_count = count,
                       .step = x.stride * image_.stride,
                       .output = frame.typed(
                           output.from(row * shape_.output[2] + span.columns.begin, 0).place),
                       .output_stride = output.stride,
                       .quant = quant},
           WindowCounts{rows.size() * span.taps.size(), counted * span.counted});
    }
  }

  ConvolutionShape shape_;
  Matrix image_;
  bool keeps_padding_;
  bool counts_padding_;
  std::vector<Byte> blank_;
  std::vector<Span> spans_;
};

/// The channel in each lane of each block; see DepthwiseWeights. Lanes past the last repeat it.
std::vector<size_t> channels_by_lane(size_t channels, size_t lanes) {
  const size_t block = lanes * kWordBytes;
  std::vector<size_t> order(round_up(channels, block));
  for (size_t i = 0; i < order.size(); ++i) {
    const size_t first = std::min(i / block * block, std::max(channels, block) - block);
    const size_t lane = i % lanes;
    order[i] = std::min(first + lane / 4 * 16 + i % block / lanes * 4 + lane % 4, channels - 1);
  }
  return order;
}

Place pack_depthwise(Schedule& schedule, const ByteFilter& filter, const std::vector<size_t>& order,
                     int input_zero_point, bool by_columns) {
  const size_t block = schedule.integers().tiling.lanes * kWordBytes;
  const View weights = filter.weights;
  const size_t taps = weights.dims[2] * weights.dims[3];
  const size_t words = divide_up(taps, kWordBytes);
  const size_t rows = 1 + words * (filter.has_weight_zero_points() ? 2 : 1);
  const auto pack = [=, zeros = std::vector<int>(filter.weight_zero_points.begin(),
                                                 filter.weight_zero_points.end())](
                        const float* source, float* destination, size_t) {
    int* packed = reinterpret_cast<int*>(destination);
    std::fill_n(packed, order.size() * rows, 0);
    for (size_t i = 0; i < order.size(); ++i) {
      int* lane = packed + i / block * rows * block + i % block;
      const auto byte = [&](size_t row, size_t tap) -> std::int8_t& {
        return reinterpret_cast<std::int8_t*>(lane +
                                              (row + tap / kWordBytes) * block)[tap % kWordBytes];
      };
      const int zero = zeros.empty() ? 0 : zeros[order[i]];
      std::int64_t sum = 0;
      for (size_t tap = 0; tap < taps; ++tap) {
        const size_t slot = by_columns ? tap % kColumnTaps * kWordBytes + tap / kColumnTaps : tap;
        byte(1, slot) = reinterpret_cast<const std::int8_t*>(
            source)[weights.place.offset + order[i] * weights.strides[0] +
                    tap / weights.dims[3] * weights.strides[2] +
                    tap % weights.dims[3] * weights.strides[3]];
        if (zero != 0) byte(1 + words, slot) = static_cast<std::int8_t>(zero);
        sum += byte(1, slot) - zero;
      }
      *lane = static_cast<int>(-input_zero_point * sum);
    }
  };
  return schedule.add_packed_typed(
      weights, {filter.format(by_columns ? "byte columns" : "byte taps", input_zero_point),
                order.size() * rows, 1, pack});
}

bool suits_columns(const Window& window) {
  return window.y.taps == kColumnTaps && window.x.taps == kColumnTaps && window.x.dilation == 1 &&
         window.x.stride <= 2;
}

/// Calls body(frame, columns) for each output row.
template <class Body>
void add_column_walk(Schedule& schedule, Phase phase, const ConvolutionShape& shape,
                     const ByteView& image, const ByteFilter& filter, const Body& body) {
  const Matrix input = *image.view.matrix();
  const Matrix output = filter.output;
  const ByteColumns common{.pixels = shape.output[2],
                           .channels = shape.output[3],
                           .width = shape.input[2],
                           .input_stride = input.stride,
                           .stride = shape.window.x.stride,
                           .pad = shape.window.x.pad,
                           .padding = static_cast<Byte>(image.quant.zero_point ^ image.quant.flip),
                           .output_stride = output.stride,
                           .quant = filter.quant};
  const std::vector<Byte> blank((common.width - 1) * input.stride + common.channels,
                                common.padding);
  phase.cost_ns = schedule.passing_ns(product_of(shape.output) / 6);
  phase.reads.push_back(input.place);
  phase.writes = {output.place};
  schedule.add_loop(
      std::move(phase), shape.output[0] * shape.output[1], [=](const Frame& frame, size_t row) {
        const Axis& y = shape.window.y;
        ByteColumns columns = common;
        for (size_t i = 0; i < kColumnTaps; ++i) {
          const size_t at = row % shape.output[1] * y.stride + i * y.dilation - y.pad;
          const size_t pixel = (row / shape.output[1] * shape.input[1] + at) * common.width;
          columns.rows[i] =
              at < shape.input[1] ? frame.typed(input.from(pixel, 0).place) : blank.data();
        }
        columns.output = frame.typed(output.from(row * common.pixels, 0).place);
        body(frame, columns);
      });
}

}  // namespace

void add_byte_depthwise(Schedule& schedule, const ConvolutionShape& shape, ByteView image,
                        const ByteFilter& filter) {
  image = as_native(schedule, image);
  const IntegerKernels& kernels = schedule.integers();
  const std::vector<size_t> order = channels_by_lane(shape.output[3], kernels.tiling.lanes);
  const bool keeps_sums = filter.multipliers.empty();
  const bool by_columns = !keeps_sums && suits_columns(shape.window);
  const Place weights =
      pack_depthwise(schedule, filter, order, image.stored_zero_point(), by_columns);
  Phase phase{.method = "8-bit depthwise", .reads = {weights}};
  std::optional<Place> bias;
  if (filter.bias) {
    const auto reorder = [order](const float* source, float* packed, size_t) {
      for (size_t i = 0; i < order.size(); ++i)
        reinterpret_cast<int*>(packed)[i] = reinterpret_cast<const int*>(source)[order[i]];
    };
    bias = schedule.add_packed({*filter.bias, {shape.output[3]}, {1}},
                               {packing_format("lanes"), order.size(), 1, reorder});
    phase.reads.push_back(*bias);
  }
  std::vector<float> multipliers;
  multipliers.resize(keeps_sums ? 0 : order.size());
  for (size_t i = 0; i < multipliers.size(); ++i) multipliers[i] = filter.multipliers[order[i]];
  const auto weights_in = [=, has_zeros = filter.has_weight_zero_points()](const Frame& frame) {
    return DepthwiseWeights{frame.typed<int>(weights), has_zeros,
                            bias ? frame.typed<int>(*bias) : nullptr,
                            keeps_sums ? nullptr : multipliers.data()};
  };
  if (by_columns) {
    return add_column_walk(schedule, std::move(phase), shape, image, filter,
                           [=, &kernels](const Frame& frame, const ByteColumns& columns) {
                             kernels.depthwise_columns(columns, weights_in(frame));
                           });
  }
  Matrix bytes = filter.output;
  if (keeps_sums) {
    bytes.place.offset *= sizeof(int);
    bytes.stride *= sizeof(int);
  }
  WindowWalk(shape, image.view, image.quant.zero_point ^ image.quant.flip, false)
      .add_to(schedule, std::move(phase), bytes, filter.quant,
              [=, &kernels](const Frame& frame, const ByteWindows& windows, WindowCounts) {
                kernels.depthwise(windows, weights_in(frame));
              });
}

void add_byte_average(Schedule& schedule, const ConvolutionShape& shape, ByteView image,
                      bool counts_padding, float multiplier, const ByteView& output) {
  image = as_native(schedule, image);
  WindowWalk(shape, image.view, std::nullopt, counts_padding)
      .add_to(schedule, {.method = "8-bit pool"}, *output.view.matrix(), output.quant,
              [multiplier, average = schedule.integers().average, zero = image.stored_zero_point()](
                  const Frame&, const ByteWindows& windows, WindowCounts counts) {
                average(windows, static_cast<int>(-zero * static_cast<std::int64_t>(counts.real)),
                        multiplier / static_cast<float>(counts.divisor));
              });
}

void add_byte_maximum(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
                      const View& output) {
  // The flip is also the type's lowest number.
  WindowWalk(shape, image.view, image.quant.flip, false)
      .add_to(schedule, {.method = "8-bit pool"}, *output.matrix(), image.quant,
              [maximum = schedule.integers().maximum](const Frame&, const ByteWindows& windows,
                                                      WindowCounts) { maximum(windows); });
}

}  // namespace tandem::simd
