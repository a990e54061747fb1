#include "simd/steps/upsample.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "simd/steps/elementwise.hpp"
#include "simd/steps/gemm.hpp"

namespace tandem::simd {
namespace {

void blend(const Kernels& kernels, const sdk::ResizeTap& tap, const float* input, size_t stride,
           size_t length, float* output) {
  const float factors[] = {1 - tap.weight, tap.weight};
  kernels.weighted_sum(
      factors, {tap.weight == 0 ? 1U : 2U, length, input + static_cast<size_t>(tap.first) * stride,
                stride, output, 0});
}

/// For a few channels, a call of the library's copy would cost more than the copying.
inline void copy_pixel(const float* source, size_t channels, float* destination) {
  constexpr size_t kAtOnce = 4;
  size_t c = 0;
  for (; c + kAtOnce <= channels; c += kAtOnce) {
    std::memcpy(destination + c, source + c, kAtOnce * sizeof(float));
    asm("");  // Or the compiler turns the loop into that call.
  }
  if (c < channels) destination[c] = source[c];
  if (c + 1 < channels) destination[c + 1] = source[c + 1];
  if (c + 2 < channels) destination[c + 2] = source[c + 2];
}

/// Whether each output pixel comes from one tap of one input pixel, as in most decoders.
bool taps_tile_the_output(const ConvolutionShape& shape) {
  const auto& [y, x] = shape.window;
  return shape.groups == 1 && !shape.window.is_padded() && y.dilation == 1 && x.dilation == 1 &&
         y.taps == y.stride && x.taps == x.stride && shape.output[1] == shape.input[1] * y.stride &&
         shape.output[2] == shape.input[2] * x.stride;
}

/// Packs weights with ConvTranspose's axes into panels whose columns go by tap, then output
/// channel.
Place pack_by_tap_and_channel(Schedule& schedule, const Panels& panels, const View& weights) {
  const View by_column = weights.permuted({2, 3, 1, 0});
  const size_t depth = weights.dims[0];
  const auto pack = [=](const float* source, float* packed, size_t part) {
    const Range padded = panels.padded(part);
    const Range columns = panels[part];
    packed += padded.begin * depth;
    std::fill_n(packed, padded.size() * depth, 0.F);
    for (size_t i = 0; i < columns.size(); ++i) {
      copy_block(depth, 1, source + by_column.offset_of(columns.begin + i, 3),
                 {by_column.strides[3], 1}, packed + i, {padded.size(), 1});
    }
  };
  return schedule.add_packed(
      weights, {packing_format("tap panels", {panels.padded_columns(), panels.size()}),
                panels.padded_columns() * depth, panels.size(), pack});
}

/// A GEMM gives all the output pixels of a few input pixels, which then move to their places.
void add_depth_to_space_gemm(Schedule& schedule, const ConvolutionShape& shape, const View& image,
                             const View& weights, const Destination& destination) {
  constexpr size_t kBlockFloats = 6 << 10;
  const size_t depth = shape.input[3];
  const size_t channels = shape.output[3];
  const size_t tap_rows = shape.window.y.taps;
  const size_t tap_columns = shape.window.x.taps;
  const Kernels& kernels =
      schedule.kernels_within(std::bit_ceil(tap_rows * tap_columns * channels));
  const Panels panels(kernels, tap_rows * tap_columns * channels);
  const size_t columns = panels.padded_columns();
  const size_t width = shape.input[2];
  const size_t block_pixels = std::max(kBlockFloats / columns, 4 * kernels.mr);
  const Place packed = pack_by_tap_and_channel(schedule, panels, weights);
  Phase phase{.method = "gemm and depth to space",
              .cost_ns = schedule.multiplying_ns(image.elements() * columns) +
                         schedule.passing_ns(shape.pixels() * channels),
              .scratch_floats = (1 + block_pixels) * columns,
              .reads = {image.place, packed}};
  destination.declare(phase);

  const auto run_row = [=, &kernels, a = *image.matrix(), to = destination.output](
                           const Frame& frame, size_t row) {
    float* const bias = frame.scratch;
    float* const sums = bias + columns;
    std::fill_n(bias, columns, 0.F);
    for (size_t tap = 0; destination.bias && tap < tap_rows * tap_columns; ++tap)
      copy_pixel(frame.at(*destination.bias), channels, bias + tap * channels);
    const Segment segment{0, depth};
    for (size_t x = 0; x < width; x += block_pixels) {
      const size_t pixels = std::min(block_pixels, width - x);
      for (size_t i = 0; i < panels.size(); ++i) {
        const Range panel = panels.padded(i);
        const float* own = frame.at(packed + panel.begin * depth);
        kernels.gemm({.m = pixels,
                      .nr = panel.size(),
                      .a = frame.at(a.from(row * width + x, 0).place),
                      .a_stride = a.stride,
                      .segments = &segment,
                      .segment_count = 1,
                      .panel = own,
                      .bias = bias + panel.begin,
                      .output = sums + panel.begin,
                      .output_stride = columns,
                      .clamp = clamp_of(destination.function.activation),
                      .kc = depth,
                      .next_weights = own});
      }
      destination.function.finish(kernels, frame, sums, 1, pixels * columns, 0);
      // Neighbouring taps are one piece if the output has no gaps.
      const size_t pieces = to.stride == channels ? 1 : tap_columns;
      const size_t length = tap_columns * channels / pieces;
      for (size_t y = 0; y < tap_rows; ++y) {
        float* output =
            frame.at(to.from(((row * tap_rows + y) * width + x) * tap_columns, 0).place);
        for (size_t i = 0; i < pixels; ++i) {
          for (size_t piece = 0; piece < pieces; ++piece) {
            copy_pixel(sums + i * columns + (y * tap_columns + piece) * channels, length,
                       output + (i * tap_columns + piece) * to.stride);
          }
        }
      }
    }
  };
  schedule.add_loop(std::move(phase), shape.input[0] * shape.input[1], run_row);
}

/// The input positions that one tap carries into the output.
Range landing_inside(const Axis& axis, size_t tap, size_t input, size_t output) {
  const size_t shift = tap * axis.dilation;
  const auto before = [&](size_t edge) {
    return std::min(input, divide_up(std::max(edge, shift) - shift, axis.stride));
  };
  return {before(axis.pad), before(axis.pad + output)};
}

}  // namespace

void add_resize(Schedule& schedule, const View& image, const std::vector<sdk::ResizeTap>& rows,
                const std::vector<sdk::ResizeTap>& columns, const View& output) {
  const Kernels& kernels = schedule.kernels_within(image.dims[3]);
  const size_t height = image.dims[1];
  const size_t width = image.dims[2];
  const size_t channels = image.dims[3];
  schedule.add_loop(
      {.method = "resize",
       .cost_ns = schedule.passing_ns(output.elements()),
       .scratch_floats = width * channels,
       .reads = {image.place},
       .writes = {output.place}},
      output.dims[0] * rows.size(),
      [=, &kernels, from = *image.matrix(), to = *output.matrix()](const Frame& frame, size_t row) {
        const sdk::ResizeTap& tap = rows[row % rows.size()];
        const float* pixels = frame.at(from.from(row / rows.size() * height * width, 0).place);
        const float* line = pixels + static_cast<size_t>(tap.first) * width * from.stride;
        size_t stride = from.stride;
        if (tap.weight != 0) {
          const size_t pieces = stride == channels ? 1 : width;
          for (size_t x = 0; x < pieces; ++x) {
            blend(kernels, tap, pixels + x * stride, width * stride, width * channels / pieces,
                  frame.scratch + x * channels);
          }
          line = frame.scratch;
          stride = channels;
        }
        float* pixel = frame.at(to.from(row * columns.size(), 0).place);
        for (const sdk::ResizeTap& column : columns) {
          if (column.weight == 0) {
            copy_pixel(line + static_cast<size_t>(column.first) * stride, channels, pixel);
          } else {
            blend(kernels, column, line, stride, channels, pixel);
          }
          pixel += to.stride;
        }
      });
}

/// In general, one GEMM gives what each input pixel adds through each tap, with no multiplications
/// by the zeros between the pixels. A second phase sums those into the output.
void add_transposed_convolution(Schedule& schedule, const ConvolutionShape& shape,
                                const View& image, const View& weights,
                                const Destination& destination) {
  // Each row of the image passes over all the weights, so they must stay in the cache.
  constexpr size_t kMostCachedFloats = 128 << 10;
  if (taps_tile_the_output(shape) && weights.elements() <= kMostCachedFloats)
    return add_depth_to_space_gemm(schedule, shape, image, weights, destination);
  const Axis y = shape.window.y;
  const Axis x = shape.window.x;
  const size_t inputs = shape.group_inputs();
  const size_t outputs = shape.group_outputs();
  const size_t pixels = image.elements() / image.dims[3];
  const Dims batch{shape.groups, y.taps, x.taps};
  const Matrix parts{schedule.add_temporary(product_of(batch) * pixels * outputs), outputs};
  add_matmul(
      schedule,
      {image.place,
       {shape.groups, 1, 1, pixels, inputs},
       {inputs, 0, 0, image.matrix()->stride, 1}},
      weights.reshaped({shape.groups, inputs, outputs, y.taps, x.taps})->permuted({0, 3, 4, 1, 2}),
      batch, 1, {.output = parts});

  const auto sum_row = [=, &kernels = schedule.kernels()](const Frame& frame, size_t row) {
    const size_t width = shape.output[2];
    const size_t channels = shape.output[3];
    const size_t stride = destination.output.stride;
    float* output = frame.at(destination.output.from(row * width, 0).place);
    for (size_t i = 0; i < width; ++i) {
      if (destination.bias) {
        std::copy_n(frame.at(*destination.bias), channels, output + i * stride);
      } else {
        std::fill_n(output + i * stride, channels, 0.F);
      }
    }
    for (size_t part = 0; part < shape.groups * y.taps * x.taps; ++part) {
      const size_t tap = part % x.taps;
      // Above the first input row, this wraps around to a large number.
      const size_t reach = row % shape.output[1] + y.pad - part / x.taps % y.taps * y.dilation;
      const Range sources = landing_inside(x, tap, shape.input[2], width);
      if (reach % y.stride != 0 || reach / y.stride >= shape.input[1] || sources.size() == 0) {
        continue;
      }
      const size_t pixel =
          (row / shape.output[1] * shape.input[1] + reach / y.stride) * shape.input[2];
      float* sums = output + (sources.begin * x.stride + tap * x.dilation - x.pad) * stride +
                    part / x.taps / y.taps * outputs;
      const float* added = frame.at(parts.from(part * pixels + pixel + sources.begin, 0).place);
      kernels.arithmetic({Arithmetic::kAdd,
                          sources.size(),
                          outputs,
                          {{sums, x.stride * stride, false}, {added, outputs, false}},
                          sums,
                          x.stride * stride});
    }
    if (destination.function.activation.is_identity()) return;
    kernels.activate(destination.function.activation,
                     {width, channels, output, stride, output, stride}, {});
  };
  Phase phase{.method = "sum of taps",
              .cost_ns = schedule.passing_ns(product_of(batch) * pixels * outputs),
              .reads = {parts.place}};
  destination.declare(phase);
  schedule.add_loop(std::move(phase), shape.output[0] * shape.output[1], sum_row);
}

}  // namespace tandem::simd
