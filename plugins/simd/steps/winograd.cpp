#include "simd/steps/winograd.hpp"

#include <algorithm>

#include "simd/runtime/memory.hpp"
#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

/// The channels that go through both passes of a transform together; no panel is wider.
constexpr size_t kChunk = kMaxNR;
constexpr size_t kBetweenPassesFloats = kMaxPoints * kMaxPoints * kChunk;

std::string describe(const WinogradPlan& plan) {
  const auto pair = [](size_t a, size_t b) { return std::to_string(a) + "x" + std::to_string(b); };
  return "winograd F(" + pair(plan.y->outputs, plan.x->outputs) + ", " +
         pair(plan.y->taps, plan.x->taps) + ")";
}

/// Writes a panel by point, then channel, then column. `source` is at its first column.
void transform_panel(const Kernels& kernels, const WinogradPlan& plan, const Window& window,
                     const View& weights, const float* source, size_t columns, float* panel) {
  const WinogradTransform& down = *plan.y;
  const WinogradTransform& across = *plan.x;
  const size_t width = round_up(columns, kernels.lanes);
  const size_t line = across.taps * width;
  float taps[kMaxTaps * kMaxTaps * kChunk];
  float mixed[kMaxTaps * kChunk];
  for (size_t channel = 0; channel < plan.channels; ++channel) {
    const size_t cell = channel / weights.dims[1];
    std::fill_n(taps, down.taps * line, 0.F);
    for (size_t i = 0; i < down.taps; ++i) {
      const size_t y = i * window.y.stride + cell / window.x.stride;
      const size_t x = cell % window.x.stride;
      if (y >= window.y.taps || x >= window.x.taps) continue;
      copy_block(divide_up(window.x.taps - x, window.x.stride), columns,
                 source + channel % weights.dims[1] * weights.strides[1] + y * weights.strides[2] +
                     x * weights.strides[3],
                 {window.x.stride * weights.strides[3], weights.strides[0]}, taps + i * line,
                 {width, 1});
    }
    for (size_t i = 0; i < down.points; ++i) {
      kernels.weighted_sum(down.weights[i], {down.taps, line, taps, line, mixed, 0});
      for (size_t j = 0; j < across.points; ++j) {
        float* row = panel + ((i * across.points + j) * plan.channels + channel) * width;
        kernels.weighted_sum(across.weights[j], {across.taps, width, mixed, width, row, 0});
      }
    }
  }
}

Place transform_weights(Schedule& schedule, const WinogradPlan& plan, const ConvolutionShape& shape,
                        const View& weights) {
  const Kernels& kernels = schedule.kernels();
  const Panels panels(kernels, shape.group_outputs());
  std::string format = packing_format("winograd", {plan.y->outputs, plan.x->outputs, shape.groups,
                                                   shape.window.y.stride, shape.window.x.stride});
  return schedule.add_packed(
      weights, {std::move(format), plan.weight_floats, shape.groups * panels.size(),
                [=, &kernels](const float* source, float* packed, size_t part) {
                  const size_t group = part / panels.size();
                  const Range panel = panels[part % panels.size()];
                  const size_t column = group * shape.group_outputs() + panel.begin;
                  transform_panel(kernels, plan, shape.window, weights,
                                  source + column * weights.strides[0], panel.size(),
                                  packed + group * (plan.weight_floats / shape.groups) +
                                      panel.begin * plan.points() * plan.channels);
                }});
}

/// Transformed tiles form a batch with a matrix of tiles by channels for each point.
struct Winograd {
  const Kernels* kernels;
  WinogradPlan plan;
  ConvolutionShape shape;
  Matrix image;
  Place weights;
  Destination destination;
  Panels panels;

  size_t padded_channels() const { return round_up(plan.channels, kernels->lanes); }
  size_t input_floats(size_t tiles) const {
    return plan.points() * staggered(tiles * padded_channels());
  }
  MatrixBatch input_batch(float* data, size_t tiles) const {
    return {data, staggered(tiles * padded_channels()), padded_channels()};
  }
  size_t width(Range panel) const { return round_up(panel.size(), kernels->lanes); }
  size_t sums_floats(size_t tiles) const { return plan.points() * staggered(tiles * kChunk); }
  MatrixBatch sums_batch(float* data, size_t tiles, Range panel) const {
    return {data, staggered(tiles * width(panel)), width(panel)};
  }

  Place weights_of(size_t group, size_t point, Range panel) const {
    return weights + (group * (plan.weight_floats / shape.groups) +
                      (panel.begin * plan.points() + point * width(panel)) * plan.channels);
  }

  struct Position {
    size_t image;
    size_t y;
    size_t x;
  };
  Position position_of(size_t tile) const {
    const size_t row = tile / plan.tile_columns;
    return {row / plan.tile_rows, row % plan.tile_rows * plan.y->outputs,
            tile % plan.tile_columns * plan.x->outputs};
  }

  void transform_input(const Frame& frame, size_t group, size_t tile, const MatrixBatch& to) const;
  void transform_output(const Frame& frame, size_t group, size_t tile, const MatrixBatch& from,
                        Range panel) const;
  void multiply(const Frame& frame, size_t group, Range points, size_t tiles,
                const MatrixBatch& input, Range panel, const MatrixBatch& sums) const;
};

void Winograd::transform_input(const Frame& frame, size_t group, size_t tile,
                               const MatrixBatch& to) const {
  const Position at = position_of(tile);
  const auto inside = [](size_t start, const Axis& axis, size_t extent, size_t points) {
    const auto before = [&](size_t edge) {
      return std::min(points, std::max(edge, start) - start);
    };
    return Range{before(axis.pad), before(axis.pad + extent)};
  };
  const Range rows = inside(at.y, shape.window.y, shape.input[1], plan.y->points);
  const Range columns = inside(at.x, shape.window.x, shape.input[2], plan.x->points);
  size_t pixel = 0;
  if (rows.size() != 0 && columns.size() != 0) {
    pixel = (at.image * shape.input[1] + at.y + rows.begin - shape.window.y.pad) * shape.input[2] +
            at.x + columns.begin - shape.window.x.pad;
  }
  const float* corner = frame.at(image.from(pixel, group * plan.channels).place);
  const size_t image_row = shape.input[2] * image.stride;

  if (plan.y->points == 1) {
    return plan.x->input({1, plan.channels, columns.begin, columns.end, corner, image.stride, 0,
                          to.data, to.matrix_stride, 0});
  }
  if (plan.x->points == 1) {
    return plan.y->input({1, plan.channels, rows.begin, rows.end, corner, image_row, 0, to.data,
                          to.matrix_stride, 0});
  }
  for (size_t c = 0; c < plan.channels; c += kChunk) {
    const size_t count = std::min(kChunk, plan.channels - c);
    const size_t width = round_up(count, kernels->lanes);
    const size_t between_row = plan.x->points * width + kCacheLineFloats;
    plan.y->input({columns.size(), count, rows.begin, rows.end, corner + c, image_row, image.stride,
                   frame.scratch, between_row, width});
    plan.x->input({plan.y->points, width, columns.begin, columns.end, frame.scratch, width,
                   between_row, to.data + c, to.matrix_stride, plan.x->points * to.matrix_stride});
  }
}

void Winograd::transform_output(const Frame& frame, size_t group, size_t tile,
                                const MatrixBatch& from, Range panel) const {
  const Position at = position_of(tile);
  const size_t image_width = shape.output[2];
  const size_t rows = std::min(plan.y->outputs, shape.output[1] - at.y);
  const size_t columns = std::min(plan.x->outputs, image_width - at.x);
  const size_t pixel = (at.image * shape.output[1] + at.y) * image_width + at.x;
  const size_t channel = group * shape.group_outputs() + panel.begin;
  const Destination& to = destination;
  float* output = frame.at(to.output.from(pixel, channel).place);
  const size_t output_row = image_width * to.output.stride;
  const size_t addend_stride = to.addend ? to.addend->stride : 0;
  WinogradEpilogue finish{to.bias ? frame.at(*to.bias + channel) : nullptr,
                          to.addend ? frame.at(to.addend->from(pixel, channel).place) : nullptr,
                          addend_stride, image_width * addend_stride,
                          clamp_of(to.function.activation)};

  if (plan.x->points == 1) {
    finish.addend_step = finish.addend_stride;
    plan.y->output(
        {1, panel.size(), 0, rows, from.data, from.matrix_stride, 0, output, output_row, 0},
        finish);
  } else if (plan.y->points == 1) {
    plan.x->output({1, panel.size(), 0, columns, from.data, from.matrix_stride, 0, output,
                    to.output.stride, 0},
                   finish);
  } else {
    const size_t between_row = plan.x->points * from.row_stride + kCacheLineFloats;
    plan.y->output(
        {plan.x->points, from.row_stride, 0, rows, from.data, plan.x->points * from.matrix_stride,
         from.matrix_stride, frame.scratch, between_row, from.row_stride},
        {});
    plan.x->output({rows, panel.size(), 0, columns, frame.scratch, from.row_stride, between_row,
                    output, to.output.stride, output_row},
                   finish);
  }
  if (to.function.is_clamp()) return;
  for (size_t y = 0; y < rows; ++y) {
    to.function.finish(*kernels, frame, output + y * output_row, columns, panel.size(),
                       to.output.stride);
  }
}

void Winograd::multiply(const Frame& frame, size_t group, Range points, size_t tiles,
                        const MatrixBatch& input, Range panel, const MatrixBatch& sums) const {
  const auto from_first_point = [&](const MatrixBatch& stack) {
    return MatrixBatch{stack.data + points.begin * stack.matrix_stride, stack.matrix_stride,
                       stack.row_stride};
  };
  batched_gemm(*kernels, {points.size(), tiles, plan.channels, width(panel)},
               from_first_point(input), frame.at(weights_of(group, points.begin, panel)),
               from_first_point(sums), frame.next_weights);
}

/// Each item takes a block of tiles from the image to the output.
Phase in_blocks(const Winograd& winograd, Phase phase) {
  const WinogradPlan& plan = winograd.plan;
  const size_t most_tiles = divide_up(plan.tiles, plan.tile_blocks);
  const size_t input_offset = kBetweenPassesFloats + winograd.sums_floats(most_tiles);
  phase.reads = {winograd.image.place, winograd.weights};
  phase.items = winograd.shape.groups * plan.tile_blocks;
  phase.scratch_floats = input_offset + winograd.input_floats(most_tiles);
  phase.run = [=](const Frame& frame, size_t item) {
    const size_t group = item / plan.tile_blocks;
    const Range tiles = share(plan.tiles, plan.tile_blocks, item % plan.tile_blocks);
    const MatrixBatch input = winograd.input_batch(frame.scratch + input_offset, tiles.size());
    for (size_t i = 0; i < tiles.size(); ++i) {
      winograd.transform_input(frame, group, tiles.begin + i, input.from(i));
    }
    for (size_t index = 0; index < winograd.panels.size(); ++index) {
      const Range panel = winograd.panels[index];
      const MatrixBatch sums =
          winograd.sums_batch(frame.scratch + kBetweenPassesFloats, tiles.size(), panel);
      winograd.multiply(frame, group, {0, plan.points()}, tiles.size(), input, panel, sums);
      for (size_t i = 0; i < tiles.size(); ++i) {
        winograd.transform_output(frame, group, tiles.begin + i, sums.from(i), panel);
      }
    }
  };
  return phase;
}

/// Adds the phases of the input transform and of the products, and returns that of the output
/// transform. Each weight is read by one thread only.
Phase in_phases(Schedule& schedule, const Winograd& winograd, Phase phase) {
  const WinogradPlan& plan = winograd.plan;
  const size_t tiles = winograd.shape.groups * plan.tiles;
  const size_t panels = winograd.shape.groups * winograd.panels.size();
  const Place inputs = schedule.add_temporary(winograd.input_floats(tiles));
  const Place sums = schedule.add_temporary(panels * winograd.sums_floats(plan.tiles));
  const auto sums_of = [=, size = winograd.sums_floats(plan.tiles)](
                           const Winograd& self, const Frame& frame, size_t index) {
    return self.sums_batch(frame.at(sums + index * size), self.plan.tiles,
                           self.panels[index % self.panels.size()]);
  };
  phase.scratch_floats = kBetweenPassesFloats;

  phase.reads = {winograd.image.place};
  phase.writes = {inputs};
  phase.items = std::min(tiles, 2 * schedule.threads());
  phase.run = [=, items = phase.items](const Frame& frame, size_t item) {
    const MatrixBatch input = winograd.input_batch(frame.at(inputs), tiles);
    const Range range = share(tiles, items, item);
    for (size_t i = range.begin; i < range.end; ++i) {
      winograd.transform_input(frame, i / plan.tiles, i % plan.tiles, input.from(i));
    }
  };
  schedule.add(Phase(phase));

  const size_t parts = std::min(plan.points(), round_up(4 * schedule.threads(), panels) / panels);
  phase.reads = {inputs, winograd.weights};
  phase.writes = {sums};
  phase.items = panels * parts;
  if (schedule.has_many_threads()) {
    phase.first_weights = [=](const Frame& frame, size_t item) {
      const size_t index = item / parts;
      const Range panel = winograd.panels[index % winograd.panels.size()];
      const Place first = winograd.weights_of(
          index / winograd.panels.size(), share(plan.points(), parts, item % parts).begin, panel);
      return std::span<const float>(frame.at(first), plan.channels * winograd.width(panel));
    };
  }
  phase.run = [=](const Frame& frame, size_t item) {
    const size_t index = item / parts;
    const size_t group = index / winograd.panels.size();
    winograd.multiply(frame, group, share(plan.points(), parts, item % parts), plan.tiles,
                      winograd.input_batch(frame.at(inputs), tiles).from(group * plan.tiles),
                      winograd.panels[index % winograd.panels.size()],
                      sums_of(winograd, frame, index));
  };
  schedule.add(Phase(phase));

  phase.first_weights = nullptr;
  phase.reads = {sums};
  phase.writes = {};
  phase.items = std::min(panels * plan.tiles, 2 * schedule.threads());
  phase.run = [=, items = phase.items](const Frame& frame, size_t item) {
    const Range range = share(panels * plan.tiles, items, item);
    for (size_t i = range.begin; i < range.end; ++i) {
      const size_t index = i / plan.tiles;
      winograd.transform_output(frame, index / winograd.panels.size(), i % plan.tiles,
                                sums_of(winograd, frame, index).from(i % plan.tiles),
                                winograd.panels[index % winograd.panels.size()]);
    }
  };
  return phase;
}

}  // namespace

void add_winograd(Schedule& schedule, const WinogradPlan& plan, ConvolutionShape shape, View image,
                  const Filter& filter) {
  const Place weights = transform_weights(schedule, plan, shape, filter.weights);
  if (plan.folded) {
    image = add_padding(schedule, image, shape.window, shape.output[1] + plan.y->taps - 1,
                        shape.output[2] + plan.x->taps - 1, true);
    shape.window = {{plan.y->taps}, {plan.x->taps}};
    shape.input = image.dims;
  }
  const Winograd winograd{&schedule.kernels(),
                          plan,
                          shape,
                          *as_rows(schedule, image).matrix(),
                          weights,
                          filter.destination,
                          Panels(schedule.kernels(), shape.group_outputs())};
  Phase phase{.method = describe(plan) + (plan.tile_blocks == 0 ? " in phases" : ""),
              .cost_ns = plan.cost_ns * static_cast<double>(schedule.threads())};
  phase = plan.tile_blocks == 0 ? in_phases(schedule, winograd, std::move(phase))
                                : in_blocks(winograd, std::move(phase));
  filter.destination.declare(phase);
  filter.destination.allow_in_place(schedule, phase, shape.pixels(), shape.output[3]);
  schedule.add(std::move(phase));
}

}  // namespace tandem::simd
