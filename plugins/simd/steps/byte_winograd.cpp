// An 8-bit convolution by Winograd's F(2x2, 3x3). Twice its transform of the weights has whole
// numbers only, so the sums come out exactly, times four.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "simd/runtime/memory.hpp"
#include "simd/steps/byte_product.hpp"
#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

constexpr const char* kByteWinogradPacking = "winograd pairs";
constexpr size_t kBytePoints = 16;

bool suits_byte_winograd(const Schedule& schedule, const ConvolutionShape& shape, Place weights) {
  // With more, four times a sum could overflow.
  constexpr size_t kMostInputs = INT32_MAX / (4 * 9 * 255 * 255);
  constexpr size_t kLeastChannels = 16;
  // The weights grow 3.6 times, and so must serve many pixels.
  constexpr size_t kLeastSide = 12;
  const auto fits = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const size_t inputs = shape.group_inputs();
  if (schedule.integers().winograd == nullptr || !fits(shape.window.y) || !fits(shape.window.x) ||
      inputs % kWordBytes != 0 || inputs > kMostInputs ||
      std::min(inputs, shape.group_outputs()) < kLeastChannels || !schedule.is_constant(weights))
    return false;
  if (!schedule.readable_constant(weights)) return schedule.can_pack(weights, kByteWinogradPacking);
  return std::min(shape.output[1], shape.output[2]) >= kLeastSide / 2 &&
         shape.output[1] * shape.output[2] >= kLeastSide * kLeastSide;
}

std::array<int, 4> doubled_transform(int first, int second, int third) {
  return {2 * first, first + second + third, first - second + third, 2 * third};
}

/// After the usual header: by point, then pair of channels, then column.
void pack_winograd_pairs(const std::int8_t* source, const View& filter,
                         const std::vector<int>& zero_points, const BytePanel& panel,
                         int input_zero_point, int* packed) {
  const Dims& strides = filter.strides;
  const size_t channels = filter.dims[1];
  const size_t point_words = channels / 2 * panel.width;
  std::fill_n(packed, kHeaderRows * panel.width + kBytePoints * point_words, 0);
  auto* const words = reinterpret_cast<Byte*>(packed + kHeaderRows * panel.width);
  for (size_t c = 0; c < channels; ++c) {
    for (size_t column = 0; column < panel.channels.size(); ++column) {
      const size_t index = panel.channels.begin + column;
      const int zero = zero_points.empty() ? 0 : zero_points[index];
      std::array<int, 4> rows[3];
      for (size_t y = 0; y < 3; ++y) {
        const std::int8_t* taps =
            source + filter.place.offset + index * strides[0] + c * strides[1] + y * strides[2];
        rows[y] =
            doubled_transform(taps[0] - zero, taps[strides[3]] - zero, taps[2 * strides[3]] - zero);
        packed[column] -= input_zero_point * rows[y][1];
      }
      Byte* const first =
          words + (c / 2 * panel.width + column) * kWordBytes + c % 2 * sizeof(std::int16_t);
      for (size_t x = 0; x < 4; ++x) {
        const std::array<int, 4> points = doubled_transform(rows[0][x], rows[1][x], rows[2][x]);
        for (size_t y = 0; y < 4; ++y) {
          const auto point = static_cast<std::int16_t>(points[y]);
          std::memcpy(first + (4 * y + x) * point_words * kWordBytes, &point, sizeof point);
        }
      }
    }
  }
}

/// A strip is a row of tiles, numbered through the batch.
struct ByteWinograd {
  size_t strips_of_image() const { return divide_up(shape.output[1], 2); }
  size_t tiles_of_strip() const { return divide_up(shape.output[2], 2); }
  size_t pairs() const { return shape.input[3] / 2; }
  size_t operand_stride(size_t strips) const {
    return staggered(strips * tiles_of_strip() * pairs());
  }
  size_t product_stride(size_t strips) const {
    return staggered(strips * tiles_of_strip() * kernels->tiling.nr_vectors *
                     kernels->tiling.lanes);
  }
  /// Of the output's pixels.
  size_t first_row(size_t strip) const {
    return (strip / strips_of_image() * shape.output[1] + strip % strips_of_image() * 2) *
           shape.output[2];
  }

  void run(const Frame& frame, Range strips, Range some_panels) const {
    const size_t tiles = tiles_of_strip();
    const size_t from = operand_stride(strips.size());
    const size_t to = product_stride(strips.size());
    float* const products = frame.scratch + kBytePoints * from;
    for (size_t i = strips.begin; i < strips.end; ++i) {
      const size_t top =
          i / strips_of_image() * image.strides[0] + i % strips_of_image() * 2 * image.strides[1];
      kernels->input(frame.typed(image.place + top), image.strides[1], shape.input[3], tiles,
                     frame.scratch + (i - strips.begin) * tiles * pairs(), from);
    }
    const Segment segment{0, shape.group_inputs() / 2};
    GemmArgs product{.m = strips.size() * tiles,
                     .a_stride = pairs(),
                     .segments = &segment,
                     .segment_count = 1,
                     .kc = segment.length};
    for (size_t i = some_panels.begin; i < some_panels.end; ++i) {
      const BytePanel panel = panels[i];
      product.nr = product.output_stride = panel.width;
      product.next_weights = frame.at(weights + (panel.offset + kHeaderRows * panel.width));
      product.next_weights_size = segment.length * panel.width;
      for (size_t point = 0; point < kBytePoints; ++point) {
        product.a = frame.scratch + point * from + panel.group * segment.length;
        product.output = products + point * to;
        product.panel = product.next_weights;
        product.next_weights += product.next_weights_size;
        kernels->gemm(product);
      }
      finish_panel(frame, strips, panel, products);
    }
    output.finish(
        frame, {first_row(strips.begin), first_row(strips.end)},
        {panels[some_panels.begin].channels.begin, panels[some_panels.end - 1].channels.end});
  }

  void finish_panel(const Frame& frame, Range strips, const BytePanel& panel,
                    const float* products) const {
    QGemmArgs line{.m = shape.output[2], .panel = frame.typed<int>(weights + panel.offset)};
    ByteOutput::ColumnTerms terms;
    for (size_t i = strips.begin; i < strips.end; ++i, products += tiles_of_strip() * panel.width) {
      const size_t top = first_row(i);
      for (size_t row = top, end = first_row(i + 1); row != end; row += line.m) {
        output.describe(frame, row, panel.channels, line, terms);
        kernels->output(line, products, product_stride(strips.size()), row != top);
      }
    }
  }

  const ByteWinogradKernels* kernels;
  ConvolutionShape shape;
  View image;  ///< Dense, and padded to whole tiles.
  BytePanels panels;
  Place weights;
  ByteOutput output;
};

}  // namespace

bool try_byte_winograd(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
                       const ByteFilter& filter) {
  if (!suits_byte_winograd(schedule, shape, filter.weights.place)) return false;
  const ByteWinogradKernels& kernels = *schedule.integers().winograd;
  ConvolutionShape whole_tiles = shape;
  whole_tiles.window.y.pad_end += shape.output[1] % 2;
  whole_tiles.window.x.pad_end += shape.output[2] % 2;
  const int zero = image.quant.zero_point;
  const View padded = add_byte_padding(schedule, image.view, whole_tiles, image.quant.flip, zero);

  const BytePanels panels{{kernels.tiling, shape.group_outputs()},
                          shape.groups,
                          shape.group_outputs(),
                          kHeaderRows + kBytePoints * shape.group_inputs() / 2};
  const auto pack = [=, view = filter.weights,
                     zero_points = std::vector<int>(filter.weight_zero_points.begin(),
                                                    filter.weight_zero_points.end())](
                        const float* source, float* packed, size_t part) {
    pack_winograd_pairs(reinterpret_cast<const std::int8_t*>(source), view, zero_points,
                        panels[part], zero, reinterpret_cast<int*>(packed) + panels[part].offset);
  };
  const Place weights = schedule.add_packed_typed(
      filter.weights, {filter.format(kByteWinogradPacking, zero, shape.groups),
                       panels.columns() * panels.rows, panels.size(), pack});
  ByteWinograd step{&kernels, shape, padded, panels, weights, {schedule, filter}};

  const size_t strips = shape.output[0] * step.strips_of_image();
  const size_t tiles = strips * step.tiles_of_strip();
  Phase phase{.method = "8-bit winograd",
              .cost_ns = static_cast<double>(tiles * 2 * panels.rows * panels.columns()) /
                         kernels.tiling.multiplications_per_ns,
              .reads = {padded.place, weights}};
  step.output.declare(phase);
  // A band has enough tiles to be worth a pass over the weights.
  constexpr size_t kBandTiles = 48;
  const size_t threads = schedule.threads_for(phase.cost_ns);
  size_t bands = std::clamp<size_t>(tiles / kBandTiles, 1, strips);
  if (bands > threads) bands -= bands % threads;
  const size_t parts = std::min(divide_up(threads, bands), panels.size());
  const size_t height = divide_up(strips, bands);
  phase.items = bands * parts;
  phase.scratch_floats = kBytePoints * (step.operand_stride(height) + step.product_stride(height));
  phase.run = [self = std::move(step), strips, bands, parts](const Frame& frame, size_t item) {
    self.run(frame, share(strips, bands, item / parts),
             share(self.panels.size(), parts, item % parts));
  };
  schedule.add(std::move(phase));
  return true;
}

}  // namespace tandem::simd
