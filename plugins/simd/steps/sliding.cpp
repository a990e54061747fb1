#include "simd/steps/sliding.hpp"

#include <algorithm>
#include <utility>

#include "simd/runtime/memory.hpp"
#include "simd/steps/elementwise.hpp"
#include "simd/steps/paired_gemm.hpp"
#include "simd/steps/strassen.hpp"

namespace tandem::simd {
namespace {

constexpr size_t kLeastBandFloats = 12 << 10;
constexpr size_t kMostBandFloats = 64 << 10;

std::vector<float> mean_scales(const Axis& axis, size_t input, size_t output, bool counts_padding) {
  std::vector<float> scales(output);
  for (size_t i = 0; i < output; ++i)
    scales[i] = 1 / static_cast<float>(counted_taps(axis, i, input, counts_padding));
  return scales;
}

/// By pass, tap and channel. A channel's sum in one pass ends up `pass + 1` further in its group.
Place pack_by_tap(Schedule& schedule, const View& weights) {
  const auto pack = [=](const float* source, float* packed, size_t pass) {
    const Dims& strides = weights.strides;
    const size_t channels = weights.dims[0];
    const size_t group = weights.dims[1];
    const size_t taps = weights.dims[3];
    for (size_t y = 0; y < weights.dims[2]; ++y) {
      for (size_t i = 0; i < group; ++i) {
        copy_block(taps, channels / group,
                   source + (i + pass + 1) % group * strides[0] + i * strides[1] + y * strides[2],
                   {strides[3], group * strides[0]},
                   packed + (pass * weights.dims[2] + y) * taps * channels + i, {channels, group});
      }
    }
  };
  return schedule.add_packed(weights,
                             {packing_format("taps"), weights.elements(), weights.dims[1], pack});
}

// With a dilation of d and no stride, every d-th output reads every d-th pixel. Each such phase is
// an undilated window, whose outputs share their loads.

bool has_long_phases(const WindowRow& row) {
  constexpr size_t kLeastOutputs = 7;
  return row.dilation > 1 && row.stride == 1 && row.width >= row.dilation &&
         row.output_width >= kLeastOutputs * row.dilation;
}

WindowRow phase_of(WindowRow row, size_t phase) {
  const size_t step = std::exchange(row.dilation, 1);
  const size_t pad = divide_up(std::max(row.pad, phase) - phase, step);
  const size_t first = phase + pad * step - std::exchange(row.pad, pad);
  row.input += first * row.pixel_stride;
  row.width = divide_up(row.width - first, step);
  row.pixel_stride *= step;
  row.output += phase * row.output_stride;
  row.output_width = divide_up(row.output_width - phase, step);
  row.output_stride *= step;
  return row;
}

}  // namespace

SlidingWindow::SlidingWindow(Schedule& schedule, Reduction reduction, const ConvolutionShape& shape,
                             const View& image, const std::optional<View>& weights,
                             bool counts_padding, std::optional<Place> bias,
                             const OutputFunction& function)
    : kernels_(&schedule.kernels_within(shape.output[3])),
      reduction_(reduction),
      shape_(shape),
      group_(weights ? weights->dims[1] : 1),
      image_(*image.matrix()),
      bias_(bias),
      function_(function) {
  if (weights) weights_ = pack_by_tap(schedule, *weights);
  if (reduction == Reduction::kMean) {
    row_scales_ = mean_scales(shape.window.y, shape.input[1], shape.output[1], counts_padding);
    column_scales_ = mean_scales(shape.window.x, shape.input[2], shape.output[2], counts_padding);
  }
}

void SlidingWindow::run(const Frame& frame, Range rows, Range channels, float* output,
                        size_t stride) const {
  const auto& [y, x] = shape_.window;
  const size_t height = shape_.input[1];
  const size_t width = shape_.input[2];
  WindowRow row{.reduction = reduction_,
                .channels = channels.size(),

                .row_stride = y.dilation * width * image_.stride,
                .pixel_stride = image_.stride,
                .width = width,
                .taps = x.taps,
                .stride = x.stride,
                .dilation = x.dilation,
                .pad = x.pad,

                .weight_stride = shape_.output[3],
                .group = group_,
                .pass_stride = y.taps * x.taps * shape_.output[3],
                .bias = bias_ ? frame.at(*bias_ + channels.begin) : nullptr,
                .column_scales = column_scales_.data(),

                .output_stride = stride,
                .output_width = shape_.output[2],
                .clamp = clamp_of(function_.activation)};
  for (size_t i = rows.begin; i < rows.end; ++i) {
    const size_t position = i % shape_.output[1];
    const Range taps = taps_within(y, position, {y.pad, y.pad + height});
    const size_t top = taps.size() == 0 ? 0 : position * y.stride + taps.begin * y.dilation - y.pad;
    row.rows = taps.size();
    row.input =
        frame.at(image_.from((i / shape_.output[1] * height + top) * width, channels.begin).place);
    if (weights_ && row.rows != 0) {
      row.weights =
          frame.at(*weights_ + (taps.begin * x.taps * row.weight_stride + channels.begin));
    }
    if (reduction_ == Reduction::kMean) row.row_scale = row_scales_[position];
    row.output = output + (i - rows.begin) * row.output_width * stride + channels.begin;
    if (weights_ && has_long_phases(row)) {
      for (size_t phase = 0; phase < row.dilation; ++phase)
        kernels_->window_row(phase_of(row, phase));
    } else {
      kernels_->window_row(row);
    }
    function_.finish(*kernels_, frame, row.output, row.output_width, row.channels, stride);
  }
}

std::span<const float> SlidingWindow::input_after(const Frame& frame, Range rows) const {
  const Axis& y = shape_.window.y;
  const size_t height = shape_.input[1];
  const size_t position = (rows.end - 1) % shape_.output[1];
  const size_t below = position * y.stride + (y.taps - 1) * y.dilation + 1;
  const size_t first =
      (rows.end - 1) / shape_.output[1] * height + std::min(std::max(below, y.pad) - y.pad, height);
  const size_t count = std::min(rows.size() * y.stride, shape_.input[0] * height - first);
  if (count == 0) return {};
  return {frame.at(image_.from(first * shape_.input[2], 0).place),
          (count * shape_.input[2] - 1) * image_.stride};
}

Phase SlidingWindow::begin_phase(const Schedule& schedule) const {
  Phase phase{.method = group_ != 1 ? "grouped"
                        : weights_  ? "depthwise"
                                    : "pool",
              .cost_ns = std::max(
                  schedule.passing_ns(product_of(shape_.input) + product_of(shape_.output)) / 2,
                  schedule.multiplying_ns(product_of(shape_.output) * group_ *
                                          shape_.window.y.taps * shape_.window.x.taps)),
              .reads = {image_.place}};
  if (weights_) phase.reads.push_back(*weights_);
  if (bias_) phase.reads.push_back(*bias_);
  function_.declare(phase);
  return phase;
}

void SlidingWindow::add_to(Schedule& schedule, const Matrix& output) const {
  Phase phase = begin_phase(schedule);
  const size_t threads = schedule.threads_for(phase.cost_ns);
  const size_t rows = shape_.output[0] * shape_.output[1];
  const size_t channels = shape_.output[3];
  const size_t groups = divide_up(channels, kCacheLineFloats);
  // A small image most likely comes from a product that its threads divided by channels.
  const bool follows_rows =
      rows >= 2 * threads && !schedule.phases.empty() && schedule.phases.back().divides_rows;
  const size_t channel_blocks =
      shape_.pixels() < channels && !follows_rows ? std::clamp<size_t>(groups / 4, 1, threads) : 1;
  const size_t row_blocks = std::min(rows, 4 * threads / channel_blocks);
  phase.items = channel_blocks * row_blocks;
  phase.writes = {output.place};
  const size_t width = shape_.output[2];
  const auto outlet = Outlet::offer(schedule, phase, output, shape_.pixels(), channels);
  if (outlet) phase.scratch_floats = width * channels;
  phase.run = [=, self = *this](const Frame& frame, size_t item) {
    const Range band = share(rows, row_blocks, item % row_blocks);
    const Range part = share(groups, channel_blocks, item / row_blocks);
    const Range own{part.begin * kCacheLineFloats, std::min(part.end * kCacheLineFloats, channels)};
    const auto line_at = [&](size_t i) { return frame.at(output.from(i * width, 0).place); };
    if (!outlet) return self.run(frame, band, own, line_at(band.begin), output.stride);
    for (size_t i = band.begin; i < band.end; ++i) {
      float* const line = outlet->keeps_floats() ? line_at(i) : frame.scratch;
      const size_t stride = outlet->keeps_floats() ? output.stride : channels;
      self.run(frame, {i, i + 1}, own, line, stride);
      outlet->write(frame, line + own.begin, stride, {i * width, (i + 1) * width}, own);
    }
  };
  schedule.add(std::move(phase));
}

bool SlidingWindow::suits_pointwise(const Schedule& schedule, const ConvolutionShape& shape) {
  const size_t threads = schedule.threads();
  const size_t rows = shape.output[0] * shape.output[1];
  const bool even = 8 * rows >= 7 * round_up(rows, threads);
  return even && shape.pixels() >= threads * 8 * schedule.kernels().mr;
}

void SlidingWindow::add_with_pointwise(Schedule& schedule, const Filter& filter,
                                       bool saves_products) const {
  const size_t rows = shape_.output[0] * shape_.output[1];
  const size_t width = shape_.output[2];
  const size_t channels = shape_.output[3];
  const size_t stride = round_up(channels, kCacheLineFloats);

  // A band is small enough to stay in the cache, but large beside the weights that it passes over.
  const size_t band_floats =
      std::clamp<size_t>(filter.weights.elements(), kLeastBandFloats, kMostBandFloats);
  const size_t height = std::max<size_t>(band_floats / (width * channels), 1);
  const size_t bands = std::min(rows, round_up(divide_up(rows, height), schedule.threads()));
  const size_t band_pixels = divide_up(rows, bands) * width;

  Phase phase = begin_phase(schedule);
  phase.items = bands;
  phase.scratch_floats = band_pixels * stride;
  const ConvolutionShape pointwise{{}, 1, shape_.output, shape_.output};
  const HalfKernels* half = half_for(schedule, pointwise, {filter});
  const auto finish = [&](const auto& product) {
    phase.cost_ns += product.cost_ns(schedule);
    phase.scratch_floats += product.scratch_floats(band_pixels);
    phase.run = [=, self = *this](const Frame& frame, size_t item) {
      const Range band = share(rows, bands, item);
      self.run(frame, band, {0, channels}, frame.scratch, stride);
      if (half != nullptr)
        half->narrow({band.size() * width, channels, frame.scratch, stride, frame.scratch, stride});
      product.multiply({frame.buffers, frame.scratch + band_pixels * stride, frame.fault},
                       {frame.scratch, stride, nullptr, self.input_after(frame, band)},
                       {band.begin * width, band.end * width}, product.all_panels());
    };
    schedule.add(std::move(phase));
  };
  if (saves_products && PairedGemm::plan(schedule, shape_.pixels(), {filter}, bands)) {
    const PairedGemm paired(schedule, phase, shape_.pixels(), {{0, channels}}, {filter});
    phase.method += " and paired gemm in bands";
    return finish(paired);
  }
  if (saves_products && Strassen::pays(schedule, shape_.output, {filter}, {bands, 1})) {
    const Strassen strassen(schedule, phase, shape_.output, {filter});
    phase.method += " and strassen in bands";
    return finish(strassen);
  }
  phase.method += half != nullptr ? " and " + std::string(half->precision) + " gemm in bands"
                                  : " and gemm in bands";
  finish(convolution_gemm(schedule, phase, pointwise,
                          View::packed({}, shape_.output, dense_order(4)), {filter}));
}

bool SlidingWindow::suits_groups(const Schedule& schedule, const ConvolutionShape& shape) {
  constexpr size_t kLargestGroup = 8;
  const size_t group = shape.group_inputs();
  const Axis& x = shape.window.x;
  return shape.groups > 1 && group > 1 && group == shape.group_outputs() &&
         kLargestGroup % group == 0 && group <= schedule.kernels().lanes && x.taps == 3 &&
         x.stride <= 2 && x.dilation == 1;
}

void add_column_reduction(Schedule& schedule, common::Op op, const View& input,
                          const Matrix& output) {
  const Dims& dims = input.dims;
  const Dims image{dims[0], 1, dims[1], dims[2]};
  SlidingWindow window(schedule, op == common::Op::kReduceMax ? Reduction::kMax : Reduction::kMean,
                       {{{}, {dims[1]}}, 1, image, {dims[0], 1, 1, dims[2]}},
                       *input.reshaped(image), std::nullopt, false, std::nullopt, {});
  if (op == common::Op::kReduceSum) window.keep_sums();
  window.add_to(schedule, output);
}

View repeat_channels(Schedule& schedule, const View& image, size_t times) {
  View repeating = image;
  repeating.dims.push_back(times);
  repeating.strides.push_back(0);
  const View copy = schedule.add_temporary(repeating.dims, dense_order(5));
  add_copy(schedule, repeating, copy);
  return *copy.reshaped({image.dims[0], image.dims[1], image.dims[2], image.dims[3] * times});
}

}  // namespace tandem::simd
