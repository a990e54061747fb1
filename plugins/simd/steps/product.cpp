#include "simd/steps/product.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "simd/runtime/memory.hpp"
#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

// A slab of weights and a block of the left matrix share the L2 cache.
constexpr size_t kSlabFloats = 32 << 10;
constexpr size_t kLeftBlockFloats = 48 << 10;
/// So few weights stay in the L2 cache from one block of rows to the next.
constexpr size_t kCachedWeightFloats = 64 << 10;

/// The view starts at the panel's first column.
void pack_panel(const float* source, const View& weights, size_t columns, size_t width, float scale,
                float* panel) {
  const size_t* dims = &weights.dims.back() - 3;
  const size_t* strides = &weights.strides.back() - 3;
  const size_t channels = dims[1];
  const size_t floats = channels * dims[2] * dims[3] * width;
  if (columns != width) std::fill_n(panel, floats, 0.F);
  // A few channels at a time, so that the source is still in the cache for the next tap.
  for (size_t c = 0; c < channels; c += kCacheLineFloats) {
    for (size_t tap = 0; tap < dims[2] * dims[3]; ++tap) {
      copy_block(std::min(kCacheLineFloats, channels - c), columns,
                 source + c * strides[1] + tap / dims[3] * strides[2] + tap % dims[3] * strides[3],
                 {strides[1], strides[0]}, panel + (tap * channels + c) * width, {width, 1});
    }
  }
  if (scale != 1) std::for_each_n(panel, floats, [scale](float& weight) { weight *= scale; });
}

/// The weights' axes are any number that count groups, then column, channel, tap row, tap column.
PackedWeights pack_weights(Schedule& schedule, const Kernels& kernels, const View& weights,
                           float scale = 1) {
  const size_t lanes = kernels.lanes;
  const size_t axis = weights.dims.size() - 4;
  const size_t columns = weights.dims[axis];
  const size_t depth = weights.dims[axis + 1] * weights.dims[axis + 2] * weights.dims[axis + 3];
  const size_t groups = weights.elements() / columns / depth;
  const size_t group_floats = round_up(columns, lanes) * depth;
  const std::vector<Range> panels = split_into_panels(kernels, columns);
  const Place place = schedule.add_packed(
      weights, {"panels " + std::to_string(lanes) + " " +
                    std::to_string(std::bit_cast<std::uint32_t>(scale)),
                groups * group_floats, groups * panels.size(),
                [=](const float* source, float* packed, size_t part) {
                  const size_t group = part / panels.size();
                  const Range panel = panels[part % panels.size()];
                  pack_panel(
                      source + weights.offset_of(group, axis) + panel.begin * weights.strides[axis],
                      weights, panel.size(), round_up(panel.size(), lanes), scale,
                      packed + group * group_floats + panel.begin * depth);
                }});
  return {place, columns, group_floats};
}

/// The blocks of rows and of panels that a product's items are made of.
struct Split {
  size_t row_blocks;
  size_t panel_blocks;
  bool panels_outermost;
};

}  // namespace

std::vector<Range> split_into_panels(const Kernels& kernels, size_t columns) {
  const size_t vectors = divide_up(columns, kernels.lanes);
  const size_t count = divide_up(vectors, kernels.panel_vectors);
  std::vector<Range> panels;
  for (size_t i = 0; i < count; ++i) {
    const Range range = share(vectors, count, i);
    panels.push_back({range.begin * kernels.lanes, std::min(range.end * kernels.lanes, columns)});
  }
  return panels;
}

double product_cost_ns(const Schedule& schedule, size_t rows, size_t depth, size_t columns) {
  const size_t threads = schedule.threads();
  const size_t panels = split_into_panels(schedule.kernels(), columns).size();
  return schedule.with_weights_ns(
      schedule.multiplying_ns(rows * (depth + kTileOverhead) * columns / threads), depth * columns,
      depth * columns / (columns > rows ? std::min(threads, panels) : 1));
}

void multiply_each(const Kernels& kernels, const StackShape& shape, const Stack& left,
                   const float* panels, const Stack& output) {
  const Run run{0, shape.depth};
  Strip strip{.rows = shape.rows,
              .columns = shape.width,
              .left_stride = left.row_stride,
              .runs = &run,
              .run_count = 1,
              .output_stride = output.row_stride,
              .depth = shape.depth,
              .upcoming = panels,
              .upcoming_size = shape.depth * shape.width};
  for (size_t i = 0; i < shape.matrices; ++i) {
    strip.left = left.data + i * left.matrix_stride;
    strip.output = output.data + i * output.matrix_stride;
    strip.panel = strip.upcoming;
    strip.upcoming += strip.upcoming_size;
    kernels.multiply(strip);
  }
}

Product::Product(const Kernels& kernels, size_t rows, const std::vector<Run>& runs)
    : kernels_(&kernels), rows_(rows), slabs_(1) {
  for (const Run& run : runs) depth_ += run.length;
  const size_t deepest = kSlabFloats / (kernels.panel_vectors * kernels.lanes);
  const size_t slab_depth = round_up(divide_up(depth_, divide_up(depth_, deepest)), kernels.lanes);
  for (Run run : runs) {
    while (run.length != 0) {
      if (slabs_.back().depth == slab_depth) slabs_.emplace_back();
      Slab& slab = slabs_.back();
      const size_t length = std::min(run.length, slab_depth - slab.depth);
      if (!slab.runs.empty() && slab.runs.back().offset + slab.runs.back().length == run.offset) {
        slab.runs.back().length += length;
      } else {
        slab.runs.push_back({run.offset, length});
      }
      slab.depth += length;
      run = {run.offset + length, run.length - length};
    }
  }
}

void Product::add_columns(const PackedWeights& weights, size_t group, size_t left_offset,
                          const Destination& destination) {
  for (const Range range : split_into_panels(*kernels_, weights.columns)) {
    panels_.push_back({range.size(), left_offset,
                       weights.place + (group * weights.group_floats + range.begin * depth_),
                       destination.from(0, range.begin)});
  }
  padded_columns_ += round_up(weights.columns, kernels_->lanes);
}

double Product::cost_ns(const Schedule& schedule) const {
  return std::max(schedule.multiplying_ns(rows_ * weight_floats()),
                  schedule.passing_ns(weight_floats()));
}

void Product::multiply(const Frame& frame, Left left, Range rows, Range panels) const {
  Strip strip{.rows = rows.size(), .left_stride = left.stride, .left_rows = left.rows};
  for (size_t i = panels.begin; i < panels.end; ++i) {
    const Panel& panel = panels_[i];
    const Destination& to = panel.destination;
    const size_t width = round_up(panel.columns, kernels_->lanes);
    strip.columns = panel.columns;
    strip.left = left.data + panel.left_offset;
    strip.panel = frame.at(panel.weights);
    strip.bias = to.bias ? frame.at(*to.bias) : nullptr;
    strip.addend = to.addend ? frame.at(to.addend->from(rows.begin, 0).place) : nullptr;
    strip.addend_stride = to.addend ? to.addend->stride : 0;
    strip.output = frame.at(to.output.from(rows.begin, 0).place);
    strip.output_stride = to.output.stride;
    strip.clamp = {};
    for (const Slab& slab : slabs_) {
      strip.runs = slab.runs.data();
      strip.run_count = slab.runs.size();
      strip.depth = slab.depth;
      strip.upcoming_size = slab.depth * width;
      strip.upcoming = strip.panel + strip.upcoming_size;
      if (&slab == &slabs_.back()) {
        strip.clamp = clamp_of(to.activation);
        if (i + 1 < panels_.size()) strip.upcoming = frame.at(panels_[i + 1].weights);
      }
      if (!left.next.empty() && weight_floats() <= kCachedWeightFloats) {
        const Range part = share(left.next.size(), panels.size(), i - panels.begin);
        strip.upcoming = left.next.data() + part.begin;
        strip.upcoming_size = part.size();
      }
      kernels_->multiply(strip);
      strip.panel += slab.depth * width;
      strip.bias = nullptr;
      strip.addend = strip.output;
      strip.addend_stride = strip.output_stride;
    }
    finish_activation(*kernels_, to.activation, strip.output, strip.rows, strip.columns,
                      strip.output_stride);
  }
}

void Product::add_to(Schedule& schedule, Phase phase, const Matrix& left, Dims left_rows) const {
  phase.method = "gemm";
  phase.cost_ns = cost_ns(schedule);
  const size_t threads = schedule.threads_for(phase.cost_ns);
  const size_t tile = kernels_->tile_rows;
  const size_t most_blocks = std::max<size_t>(rows_ / tile, 1);

  // Threads divide the larger of the two matrices, and each reads all of the smaller.
  Split split{1, panels_.size(), padded_columns_ > rows_};
  if (split.panels_outermost) {
    constexpr double kEvenEnough = 0.95;
    const auto is_even = [&](size_t items) {
      return static_cast<double>(items) >=
             kEvenEnough * static_cast<double>(round_up(items, threads));
    };
    while (!is_even(split.row_blocks * panels_.size()) &&
           2 * (split.row_blocks + 1) <= most_blocks) {
      ++split.row_blocks;
    }
  } else {
    const size_t height = std::clamp(kLeftBlockFloats / depth_, 8 * tile, 32 * tile);
    split.row_blocks = std::min(round_up(divide_up(rows_, height), threads), most_blocks);
  }
  // Items are at least this long, so that taking one costs next to nothing.
  constexpr double kLeastItemNs = 4000;
  const auto most_items = std::max(static_cast<size_t>(phase.cost_ns / kLeastItemNs), threads);
  split.panel_blocks = std::clamp<size_t>(most_items / split.row_blocks, 1, panels_.size());

  phase.items = split.row_blocks * split.panel_blocks;
  phase.run = [product = *this, split, left, left_rows = std::move(left_rows)](const Frame& frame,
                                                                               size_t item) {
    const bool flipped = split.panels_outermost;
    const Range rows = share(product.rows_, split.row_blocks,
                             flipped ? item % split.row_blocks : item / split.panel_blocks);
    const Range panels = share(product.panels_.size(), split.panel_blocks,
                               flipped ? item / split.row_blocks : item % split.panel_blocks);
    product.multiply(frame,
                     left_rows.empty() ? Left{frame.at(left.from(rows.begin, 0).place), left.stride}
                                       : Left{frame.at(left.place), 0, &left_rows[rows.begin]},
                     rows, panels);
  };
  schedule.add(std::move(phase));
}

Product convolution_product(Schedule& schedule, Phase& phase, const ConvolutionShape& shape,
                            const View& image, const std::vector<Filter>& filters) {
  const auto& [y, x] = shape.window;
  std::vector<Run> runs;
  for (size_t i = 0; i < y.taps; ++i) {
    for (size_t j = 0; j < x.taps; ++j) {
      runs.push_back({i * y.dilation * image.strides[1] + j * x.dilation * image.strides[2],
                      shape.group_inputs()});
    }
  }
  size_t widest = 0;
  for (const Filter& filter : filters) {
    widest = std::max(widest, filter.weights.dims[0] / shape.groups);
  }
  const Kernels& kernels = schedule.kernels_within(std::bit_ceil(widest));
  Product product(kernels, shape.pixels(), runs);
  for (const Filter& filter : filters) {
    const size_t columns = filter.weights.dims[0] / shape.groups;
    const PackedWeights weights = pack_weights(
        schedule, kernels,
        *filter.weights.reshaped({shape.groups, columns, shape.group_inputs(), y.taps, x.taps}));
    for (size_t group = 0; group < shape.groups; ++group) {
      product.add_columns(weights, group, group * shape.group_inputs(),
                          filter.destination.from(0, group * columns));
    }
    phase.reads.push_back(weights.place);
    filter.destination.declare(phase);
  }
  filters[0].destination.allow_in_place(schedule, phase, shape.pixels(),
                                        filters[0].weights.dims[0]);
  return product;
}

void add_convolution(Schedule& schedule, const ConvolutionShape& shape, View image,
                     const std::vector<Filter>& filters) {
  const auto& [y, x] = shape.window;
  if (shape.window.is_padded() || !image.matrix()) {
    image = add_padding(schedule, image, shape.window, y.pad + image.dims[1] + y.pad_end,
                        x.pad + image.dims[2] + x.pad_end, false);
  }
  Phase phase{.reads = {image.place}};
  const Product product = convolution_product(schedule, phase, shape, image, filters);
  Dims rows;
  if (!shape.window.is_pointwise()) {
    const View origins{
        image.place,
        shape.output,
        {image.strides[0], image.strides[1] * y.stride, image.strides[2] * x.stride}};
    for (size_t i = 0; i < shape.pixels(); ++i) rows.push_back(origins.offset_of(i, 3));
  }
  product.add_to(schedule, std::move(phase), *image.matrix(), std::move(rows));
}

void add_matrix_product(Schedule& schedule, View left, const View& right, const Dims& batch,
                        float scale, const Destination& destination) {
  const size_t rank = batch.size();
  const size_t depth = right.dims[rank];
  const size_t columns = right.dims[rank + 1];
  View weights = right;
  std::swap(weights.dims[rank], weights.dims[rank + 1]);
  std::swap(weights.strides[rank], weights.strides[rank + 1]);
  weights.dims.resize(rank + 4, 1);
  weights.strides.resize(rank + 4, 0);
  const PackedWeights packed = pack_weights(schedule, schedule.kernels(), weights, scale);

  // With one right matrix, the left ones stack into one.
  const bool stacked = right.elements() == depth * columns;
  if (stacked || (left.strides.back() != 1 && depth != 1)) left = as_rows(schedule, left);
  const size_t count = stacked ? 1 : product_of(batch);
  const size_t rows = product_of(batch) * left.dims[rank] / count;
  const auto leading = [&](const Dims& all) { return Dims(all.begin(), all.end() - 2); };
  const View lefts = View{{}, leading(left.dims), leading(left.strides)}.broadcast(batch);
  const View groups = View::packed({}, leading(right.dims), dense_order(rank)).broadcast(batch);

  Product product(schedule.kernels(), rows, {{0, depth}});
  for (size_t i = 0; i < count; ++i) {
    product.add_columns(packed, groups.offset_of(i, rank), lefts.offset_of(i, rank),
                        destination.from(i * rows, 0));
  }
  Phase phase{.reads = {left.place, packed.place}};
  destination.declare(phase);
  destination.allow_in_place(schedule, phase, count * rows, columns);
  product.add_to(schedule, std::move(phase),
                 stacked ? *left.matrix() : Matrix{left.place, left.strides[rank]});
}

}  // namespace tandem::simd
