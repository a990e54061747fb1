#include "simd/steps/winograd.hpp"

#include <algorithm>

#include "simd/runtime/memory.hpp"
#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

/// The channels that go through both passes of a transform together; no panel is wider.
constexpr size_t kChunk = 64;
constexpr size_t kBetweenPassesFloats = kMaxPoints * kMaxPoints * kChunk;

std::string describe(const WinogradPlan& plan) {
  const auto pair = [](size_t a, size_t b) { return std::to_string(a) + "x" + std::to_string(b); };
  return "winograd F(" + pair(plan.y->outputs, plan.x->outputs) + ", " +
         pair(plan.y->taps, plan.x->taps) + ")";
}

/// Writes a panel by point, then channel, then column. `source` is at its first column.
void transform_panel(const Kernels& kernels, const WinogradPlan& plan, const Window& window,
                     const View& weights, const float* source, size_t columns, float* panel) {
  const Transform& down = *plan.y;
  const Transform& across = *plan.x;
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
      kernels.mix(down.weights[i], {down.taps, line, taps, line, mixed, 0});
      for (size_t j = 0; j < across.points; ++j) {
        float* row = panel + ((i * across.points + j) * plan.channels + channel) * width;
        kernels.mix(across.weights[j], {across.taps, width, mixed, width, row, 0});
      }
    }
  }
}

Place transform_weights(Schedule& schedule, const WinogradPlan& plan, const ConvolutionShape& shape,
                        const View& weights) {
  const Kernels& kernels = schedule.kernels();
  const std::vector<Range> panels = split_into_panels(kernels, shape.group_outputs());
  std::string format = describe(plan);
  for (const size_t number : {shape.groups, shape.window.y.stride, shape.window.x.stride}) {
    format.append(" ").append(std::to_string(number));
  }
  return schedule.add_packed(
      weights, {format, plan.weight_floats, shape.groups * panels.size(),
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

/// Tiles in the Winograd domain: a matrix of tiles by channels for each point.
struct Domain {
  float* data;
  size_t point_stride;
  size_t tile_stride;

  Domain from(size_t tile) const { return {data + tile * tile_stride, point_stride, tile_stride}; }
};

/// An odd number of cache lines, so that the points of a tile fall in different cache sets.
size_t point_stride_for(size_t tiles, size_t tile_stride) {
  return (divide_up(tiles * tile_stride, kCacheLineFloats) | 1) * kCacheLineFloats;
}

struct Winograd {
  const Kernels* kernels;
  WinogradPlan plan;
  ConvolutionShape shape;
  Matrix image;
  Place weights;
  Destination destination;
  std::vector<Range> panels;

  size_t padded_channels() const { return round_up(plan.channels, kernels->lanes); }
  size_t block_tiles() const { return divide_up(plan.tiles, plan.tile_blocks); }
  size_t input_floats(size_t tiles) const {
    return plan.points() * point_stride_for(tiles, padded_channels());
  }
  Domain input_domain(float* data, size_t tiles) const {
    return {data, point_stride_for(tiles, padded_channels()), padded_channels()};
  }
  /// Scratch memory holds the buffer between passes, then one panel's sums, then a block's input.
  size_t sums_end() const {
    return kBetweenPassesFloats + plan.points() * point_stride_for(block_tiles(), kChunk);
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

  void transform_input(const Frame& frame, size_t group, size_t tile, const Domain& to) const;
  void transform_output(const Frame& frame, size_t tile, const Domain& from, Range columns) const;
  void multiply(const Frame& frame, size_t group, Range tiles, const Domain& input,
                Range columns) const;
};

void Winograd::transform_input(const Frame& frame, size_t group, size_t tile,
                               const Domain& to) const {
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
                          to.data, to.point_stride});
  }
  if (plan.x->points == 1) {
    return plan.y->input(
        {1, plan.channels, rows.begin, rows.end, corner, image_row, 0, to.data, to.point_stride});
  }
  for (size_t c = 0; c < plan.channels; c += kChunk) {
    const size_t count = std::min(kChunk, plan.channels - c);
    const size_t width = round_up(count, kernels->lanes);
    const size_t between_row = plan.x->points * width + kCacheLineFloats;
    plan.y->input({columns.size(), count, rows.begin, rows.end, corner + c, image_row, image.stride,
                   frame.scratch, between_row, width});
    plan.x->input({plan.y->points, width, columns.begin, columns.end, frame.scratch, width,
                   between_row, to.data + c, to.point_stride, plan.x->points * to.point_stride});
  }
}

void Winograd::transform_output(const Frame& frame, size_t tile, const Domain& from,
                                Range columns) const {
  const Position at = position_of(tile);
  const size_t image_width = shape.output[2];
  const size_t height = std::min(plan.y->outputs, shape.output[1] - at.y);
  const size_t width = std::min(plan.x->outputs, image_width - at.x);
  const size_t pixel = (at.image * shape.output[1] + at.y) * image_width + at.x;
  const Destination& to = destination;
  const size_t addend_stride = to.addend ? to.addend->stride : 0;
  float* output = frame.at(to.output.from(pixel, columns.begin).place);
  Lines last{.count = height,
             .channels = columns.size(),
             .end = width,
             .input = from.data,
             .input_step = from.point_stride,
             .output = output,
             .output_step = to.output.stride,
             .output_stride = image_width * to.output.stride,
             .bias = to.bias ? frame.at(*to.bias + columns.begin) : nullptr,
             .addend = to.addend ? frame.at(to.addend->from(pixel, columns.begin).place) : nullptr,
             .addend_step = addend_stride,
             .addend_stride = image_width * addend_stride,
             .clamp = clamp_of(to.activation)};
  if (plan.x->points == 1) {
    last.count = 1;
    last.end = height;
    last.output_step = last.output_stride;
    last.addend_step = last.addend_stride;
    plan.y->output(last);
  } else {
    if (plan.y->points != 1) {
      const size_t between_row = plan.x->points * from.tile_stride + kCacheLineFloats;
      plan.y->output({plan.x->points, from.tile_stride, 0, height, from.data,
                      plan.x->points * from.point_stride, from.point_stride, frame.scratch,
                      between_row, from.tile_stride});
      last.input = frame.scratch;
      last.input_step = from.tile_stride;
      last.input_stride = between_row;
    }
    plan.x->output(last);
  }
  if (to.activation.function == Function::kClamp) return;
  for (size_t y = 0; y < height; ++y) {
    finish_activation(*kernels, to.activation, output + y * image_width * to.output.stride, width,
                      columns.size(), to.output.stride);
  }
}

void Winograd::multiply(const Frame& frame, size_t group, Range tiles, const Domain& input,
                        Range columns) const {
  const size_t width = round_up(columns.size(), kernels->lanes);
  const Domain sums{frame.scratch + kBetweenPassesFloats, point_stride_for(tiles.size(), width),
                    width};
  const Run run{0, plan.channels};
  Strip strip{.rows = tiles.size(),
              .columns = width,
              .left_stride = input.tile_stride,
              .runs = &run,
              .run_count = 1,
              .output_stride = width,
              .depth = plan.channels,
              .upcoming = frame.at(weights + (group * (plan.weight_floats / shape.groups) +
                                              columns.begin * plan.points() * plan.channels)),
              .upcoming_size = plan.channels * width};
  for (size_t point = 0; point < plan.points(); ++point) {
    strip.left = input.data + point * input.point_stride;
    strip.output = sums.data + point * sums.point_stride;
    strip.panel = strip.upcoming;
    strip.upcoming += strip.upcoming_size;
    kernels->multiply(strip);
  }
  const size_t first = group * shape.group_outputs();
  for (size_t tile = tiles.begin; tile < tiles.end; ++tile) {
    transform_output(frame, tile, sums.from(tile - tiles.begin),
                     {first + columns.begin, first + columns.end});
  }
}

/// Each item takes a block of tiles from the image to the output.
void run_by_blocks(const Winograd& winograd, Phase& phase) {
  const WinogradPlan& plan = winograd.plan;
  phase.reads.push_back(winograd.image.place);
  phase.items = winograd.shape.groups * plan.tile_blocks;
  phase.scratch_floats = winograd.sums_end() + winograd.input_floats(winograd.block_tiles());
  phase.run = [winograd, plan](const Frame& frame, size_t item) {
    const size_t group = item / plan.tile_blocks;
    const Range tiles = share(plan.tiles, plan.tile_blocks, item % plan.tile_blocks);
    const Domain input = winograd.input_domain(frame.scratch + winograd.sums_end(), tiles.size());
    for (size_t tile = tiles.begin; tile < tiles.end; ++tile) {
      winograd.transform_input(frame, group, tile, input.from(tile - tiles.begin));
    }
    for (const Range panel : winograd.panels) winograd.multiply(frame, group, tiles, input, panel);
  };
}

/// A first phase transforms the whole input; then each item takes one panel of the weights.
void run_by_panels(Schedule& schedule, const Winograd& winograd, Phase& phase) {
  const WinogradPlan& plan = winograd.plan;
  const size_t tiles = winograd.shape.groups * plan.tiles;
  const Place shared = schedule.add_temporary(winograd.input_floats(tiles));
  const size_t items = std::min(tiles, 2 * schedule.threads());
  schedule.add({.method = phase.method,
                .cost_ns = schedule.passing_ns(winograd.input_floats(tiles)),
                .items = items,
                .scratch_floats = kBetweenPassesFloats,
                .reads = {winograd.image.place},
                .writes = {shared},
                .run = [=](const Frame& frame, size_t item) {
                  const Domain input = winograd.input_domain(frame.at(shared), tiles);
                  const Range range = share(tiles, items, item);
                  for (size_t i = range.begin; i < range.end; ++i) {
                    winograd.transform_input(frame, i / plan.tiles, i % plan.tiles, input.from(i));
                  }
                }});
  phase.reads.push_back(shared);
  phase.items = winograd.shape.groups * winograd.panels.size() * plan.tile_blocks;
  phase.scratch_floats = winograd.sums_end();
  phase.run = [=](const Frame& frame, size_t item) {
    const size_t panel = item / plan.tile_blocks;
    const size_t group = panel / winograd.panels.size();
    const Range block = share(plan.tiles, plan.tile_blocks, item % plan.tile_blocks);
    const Domain input = winograd.input_domain(frame.at(shared), tiles);
    winograd.multiply(frame, group, block, input.from(group * plan.tiles + block.begin),
                      winograd.panels[panel % winograd.panels.size()]);
  };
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
                          split_into_panels(schedule.kernels(), shape.group_outputs())};
  Phase phase{.method = describe(plan),
              .cost_ns = plan.cost_ns * static_cast<double>(schedule.threads()),
              .reads = {weights}};
  filter.destination.declare(phase);
  if (plan.shared_input) {
    run_by_panels(schedule, winograd, phase);
  } else {
    run_by_blocks(winograd, phase);
  }
  filter.destination.allow_in_place(schedule, phase, shape.pixels(), shape.output[3]);
  schedule.add(std::move(phase));
}

}  // namespace tandem::simd
