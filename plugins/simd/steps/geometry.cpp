#include "simd/steps/geometry.hpp"

#include <algorithm>

#include "simd/steps/elementwise.hpp"

namespace tandem::simd {

Destination Destination::from(size_t row, size_t column) const {
  Destination part = *this;
  part.output = output.from(row, column);
  if (bias) part.bias = *bias + column;
  if (addend) part.addend = addend->from(row, column);
  return part;
}

void Destination::declare(Phase& phase) const {
  phase.writes.push_back(output.place);
  function.declare(phase);
  if (bias) phase.reads.push_back(*bias);
  if (addend) phase.reads.push_back(addend->place);
}

void Destination::allow_in_place(const Schedule& schedule, Phase& phase, size_t rows,
                                 size_t columns) const {
  const auto fills_buffer = [&](const Matrix& matrix) {
    return matrix.stride == columns &&
           schedule.buffers[matrix.place.buffer].floats == rows * columns;
  };
  if (addend && fills_buffer(*addend) && fills_buffer(output) &&
      std::ranges::count(phase.reads, addend->place.buffer) == 1) {
    phase.in_place = {output.place.buffer, addend->place.buffer};
  }
}

View add_padding(Schedule& schedule, const View& image, const Window& window, size_t height,
                 size_t width, bool fold) {
  const size_t cell_rows = fold ? window.y.stride : 1;
  const size_t cell_columns = fold ? window.x.stride : 1;
  const size_t channels = image.dims[3];
  const size_t cell = cell_rows * cell_columns * channels;
  View padded = schedule.add_temporary({image.dims[0], height, width, cell}, dense_order(4));

  const auto pad_row = [=](const Frame& frame, size_t row) {
    float* cells = frame.at(padded.place + row * width * cell);
    if (!fold && row % height - window.y.pad < image.dims[1]) {
      const size_t end = std::min(width, window.x.pad + image.dims[2]);
      std::fill_n(cells, std::min(width, window.x.pad) * cell, 0.F);
      std::fill(cells + end * cell, cells + width * cell, 0.F);
    } else {
      std::fill_n(cells, width * cell, 0.F);
    }
    for (size_t i = 0; i < cell_rows; ++i) {
      // A row in the top padding wraps around to a large number.
      const size_t y = row % height * cell_rows + i - window.y.pad;
      if (y >= image.dims[1]) continue;
      const float* pixels =
          frame.at(image.place + (row / height * image.strides[0] + y * image.strides[1]));
      for (size_t j = 0; j < cell_columns; ++j) {
        const auto cells_before = [&](size_t x) {
          return std::min(width, divide_up(std::max(x, j) - j, cell_columns));
        };
        const size_t first = cells_before(window.x.pad);
        const size_t end = cells_before(window.x.pad + image.dims[2]);
        if (first == end) continue;
        copy_block(end - first, channels,
                   pixels + (first * cell_columns + j - window.x.pad) * image.strides[2],
                   {cell_columns * image.strides[2], image.strides[3]},
                   cells + first * cell + (i * cell_columns + j) * channels, {cell, 1});
      }
    }
  };
  schedule.add_loop({.method = "pad",
                     .cost_ns = schedule.passing_ns(2 * padded.elements()),
                     .reads = {image.place},
                     .writes = {padded.place}},
                    image.dims[0] * height, pad_row);
  return padded;
}

View as_padded_rows(Schedule& schedule, const View& image, const Window& window) {
  if (!window.is_padded() && image.matrix()) return image;
  const auto& [y, x] = window;
  return add_padding(schedule, image, window, y.pad + image.dims[1] + y.pad_end,
                     x.pad + image.dims[2] + x.pad_end, false);
}

Range taps_within(const Axis& axis, size_t position, Range area) {
  const size_t start = position * axis.stride;
  const auto taps_before = [&](size_t edge) {
    return std::min(axis.taps, divide_up(std::max(edge, start) - start, axis.dilation));
  };
  return {taps_before(area.begin), taps_before(area.end)};
}

size_t counted_taps(const Axis& axis, size_t position, size_t input, bool counts_padding) {
  const size_t end = axis.pad + input;
  return taps_within(axis, position,
                     counts_padding ? Range{0, end + axis.pad_end} : Range{axis.pad, end})
      .size();
}

}  // namespace tandem::simd
