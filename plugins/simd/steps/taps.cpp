#include "simd/steps/taps.hpp"

#include <algorithm>
#include <bit>

namespace tandem::simd {
namespace {

/// The outputs along one axis for which a tap lies inside the image.
Range outputs_inside(const Axis& axis, size_t tap, size_t inputs, size_t outputs) {
  const size_t first = tap * axis.dilation;
  const auto outputs_before = [&](size_t edge) {
    return std::min(outputs, divide_up(std::max(edge, first) - first, axis.stride));
  };
  return {outputs_before(axis.pad), outputs_before(axis.pad + inputs)};
}

/// The share of all products whose input is no padding.
double useful_share(const ConvolutionShape& shape) {
  const auto along = [&](const Axis& axis, size_t i) {
    size_t inside = 0;
    for (size_t tap = 0; tap < axis.taps; ++tap)
      inside += outputs_inside(axis, tap, shape.input[i], shape.output[i]).size();
    return static_cast<double>(inside) / static_cast<double>(axis.taps * shape.output[i]);
  };
  return along(shape.window.y, 1) * along(shape.window.x, 2);
}

/// A line is a row of the output, numbered through the batch.
struct TapConvolution {
  const Kernels* kernels;
  void (*gemm)(const GemmArgs&);
  ConvolutionShape shape;
  View image;
  Place weights;
  Panels panels;
  Destination destination;

  void run(const Frame& frame, Range lines, Range some_panels) const {
    const size_t width = shape.output[2];
    const Range columns{panels[some_panels.begin].begin, panels[some_panels.end - 1].end};
    const Destination to = destination.from(lines.begin * width, columns.begin);
    float* const block = frame.at(to.output.place);
    const size_t pixels = lines.size() * width;
    const auto operand = [&](std::optional<Place> place, size_t stride) {
      static constexpr float kZero = 0;
      return place ? Operand{frame.at(*place), stride, false} : Operand{&kZero, 0, true};
    };
    kernels->arithmetic(
        {Arithmetic::kAdd,
         pixels,
         columns.size(),
         {operand(to.bias, 0),
          to.addend ? operand(to.addend->place, to.addend->stride) : operand({}, 0)},
         block,
         to.output.stride});
    for (size_t tap = 0; tap < shape.window.y.taps * shape.window.x.taps; ++tap)
      add_tap(frame, tap, lines, some_panels);
    if (to.function.is_clamp() && !to.function.activation.is_identity()) {
      kernels->activate(to.function.activation,
                        {pixels, columns.size(), block, to.output.stride, block, to.output.stride},
                        {});
    }
    to.function.finish(*kernels, frame, block, pixels, columns.size(), to.output.stride);
  }

  void add_tap(const Frame& frame, size_t tap, Range lines, Range some_panels) const {
    const auto& [y, x] = shape.window;
    const size_t height = shape.output[1];
    const Range rows = outputs_inside(y, tap / x.taps, shape.input[1], height);
    const Range pixels = outputs_inside(x, tap % x.taps, shape.input[2], shape.output[2]);
    size_t calls = 0;
    for (size_t line = lines.begin; line < lines.end; ++line)
      calls += rows.holds(line % height) ? 1 : 0;
    if (calls == 0 || pixels.size() == 0) return;

    const size_t depth = image.dims[3];
    const auto weights_of = [&](size_t panel) {
      const Range padded = panels.padded(panel);
      return frame.at(weights + (padded.begin * y.taps * x.taps + tap * padded.size()) * depth);
    };
    const size_t left = pixels.begin * x.stride + tap % x.taps * x.dilation - x.pad;
    const Segment segment{0, depth};
    GemmArgs args{.m = pixels.size(),
                  .a_stride = x.stride * image.strides[2],
                  .segments = &segment,
                  .segment_count = 1,
                  .addend_stride = destination.output.stride,
                  .output_stride = destination.output.stride,
                  .kc = depth};
    for (size_t panel = some_panels.begin; panel < some_panels.end; ++panel) {
      args.nr = panels[panel].size();
      args.panel = weights_of(panel);
      args.next_weights = weights_of(std::min(panel + 1, some_panels.end - 1));
      args.next_weights_size = depth * panels.padded(panel).size() / calls;
      for (size_t line = lines.begin; line < lines.end; ++line) {
        if (!rows.holds(line % height)) continue;
        const size_t top = line % height * y.stride + tap / x.taps * y.dilation - y.pad;
        args.a = frame.at(image.place + (line / height * image.strides[0] + top * image.strides[1] +
                                         left * image.strides[2]));
        args.addend = args.output = frame.at(
            destination.output.from(line * shape.output[2] + pixels.begin, panels[panel].begin)
                .place);
        gemm(args);
        args.next_weights += args.next_weights_size;
      }
    }
  }
};

}  // namespace

bool suits_taps(const ConvolutionShape& shape) {
  // Each tap loads and stores its sums, and a line of few pixels makes thin tiles.
  constexpr size_t kLeastChannels = 32;
  constexpr size_t kFullLine = 8;
  return shape.groups == 1 && shape.input[3] >= kLeastChannels && shape.window.is_padded() &&
         useful_share(shape) < (shape.output[2] >= kFullLine ? 0.8 : 0.25);
}

void add_convolution_by_taps(Schedule& schedule, const ConvolutionShape& shape, View image,
                             const Filter& filter) {
  const auto& [y, x] = shape.window;
  const size_t columns = shape.output[3];
  const HalfKernels* half = half_for(schedule, shape, {filter});
  const Kernels& kernels = schedule.kernels_within(std::bit_ceil(columns));
  image = as_rows(schedule, image);
  if (half != nullptr) image = Outlet::rounded(schedule, image, {});
  const TapConvolution convolution{
      &kernels,
      half != nullptr ? half->gemm : kernels.gemm,
      shape,
      image,
      pack_weights(schedule, kernels, half,
                   *filter.weights.reshaped({1, columns, shape.input[3], y.taps, x.taps}))
          .place,
      Panels(half != nullptr ? half->tiling : kernels, columns),
      filter.destination};

  Phase phase{
      .method = half != nullptr ? std::string(half->precision) + " gemm by taps" : "gemm by taps",
      .cost_ns =
          useful_share(shape) * schedule.multiplying_ns(shape.pixels() * shape.depth() * columns),
      .reads = {image.place, convolution.weights}};
  filter.destination.declare(phase);
  // One tap's pixels stay in the L2 cache while the panels pass over them. Bands differ in their
  // number of taps, so each thread gets several items.
  constexpr size_t kBandFloats = 64 << 10;
  const size_t lines = shape.output[0] * shape.output[1];
  const size_t bands = std::min(lines, divide_up(shape.pixels() * image.dims[3], kBandFloats));
  const size_t parts = std::min(convolution.panels.size(),
                                divide_up(4 * schedule.threads_for(phase.cost_ns), bands));
  phase.items = bands * parts;
  phase.run = [=](const Frame& frame, size_t item) {
    convolution.run(frame, share(lines, bands, item / parts),
                    share(convolution.panels.size(), parts, item % parts));
  };
  schedule.add(std::move(phase));
}

}  // namespace tandem::simd
