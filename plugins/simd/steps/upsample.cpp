#include "simd/steps/upsample.hpp"

#include <algorithm>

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
        for (size_t x = 0; x < columns.size(); ++x) {
          blend(kernels, columns[x], line, stride, channels,
                frame.at(to.from(row * columns.size() + x, 0).place));
        }
      });
}

/// One product gives what each input pixel adds through each tap, with no multiplications by the
/// zeros between the pixels. A second phase sums those into the output.
void add_transposed_convolution(Schedule& schedule, const ConvolutionShape& shape,
                                const View& image, const View& weights,
                                const Destination& destination) {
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
    if (is_identity(destination.activation)) return;
    kernels.activate(destination.activation, {width, channels, output, stride, output, stride});
  };
  Phase phase{.method = "sum of taps",
              .cost_ns = schedule.passing_ns(product_of(batch) * pixels * outputs),
              .reads = {parts.place}};
  destination.declare(phase);
  schedule.add_loop(std::move(phase), shape.output[0] * shape.output[1], sum_row);
}

}  // namespace tandem::simd
