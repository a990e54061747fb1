#include "simd/steps/strassen.hpp"

#include <algorithm>

#include "simd/runtime/caches.hpp"
#include "simd/runtime/memory.hpp"
#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

constexpr std::string_view kStrassenPacking = "strassen";

size_t padded_columns(const Kernels& kernels, const Filter& filter) {
  return round_up(filter.weights.dims[0], 2 * kernels.lanes);
}

/// `source` is at the panel's first column.
void pack_strassen_panel(const float* source, const View& weights, size_t columns, size_t width,
                         float* panel) {
  const size_t half = weights.dims[1] / 2;
  const size_t floats = half * width;
  float* b11 = panel + floats;
  float* b12 = panel + 2 * floats;
  float* b21 = panel + 3 * floats;
  float* b22 = panel + 4 * floats;
  if (columns != 2 * width) std::fill_n(b11, 4 * floats, 0.F);
  const auto gather = [&](float* block, size_t channel, size_t column) {
    if (column >= columns) return;
    copy_block(half, std::min(width, columns - column),
               source + column * weights.strides[0] + channel * weights.strides[1],
               {weights.strides[1], weights.strides[0]}, block, {width, 1});
  };
  gather(b11, 0, 0);
  gather(b12, 0, width);
  gather(b21, half, 0);
  gather(b22, half, width);
  for (size_t i = 0; i < floats; ++i) {
    panel[i] = b11[i] + b22[i];
    panel[5 * floats + i] = b11[i] + b12[i];
    panel[6 * floats + i] = b21[i] + b22[i];
    b12[i] -= b22[i];
    b21[i] -= b11[i];
  }
}

size_t count_panels(const Kernels& kernels, const std::vector<Filter>& filters) {
  size_t panels = 0;
  for (const Filter& filter : filters) {
    panels += Panels(kernels, padded_columns(kernels, filter) / 2).size();
  }
  return panels;
}

Strassen::Blocks choose_blocks(const Schedule& schedule, const Dims& image,
                               const std::vector<Filter>& filters) {
  const Kernels& kernels = schedule.kernels();
  const size_t threads = schedule.threads();
  const size_t rows = product_of(image) / image[3];
  const size_t block_floats = l2_floats() * 3 / 8;
  const size_t least_rows = 16 * kernels.mr;
  if (rows >= threads * least_rows) {
    const size_t height = std::clamp(block_floats / image[3], 2 * least_rows, 4 * least_rows);
    return {round_up(divide_up(rows, height), threads), 1};
  }
  const size_t of_panels = std::min(count_panels(kernels, filters), threads);
  return {std::min(threads / of_panels, divide_up(rows, 2)), of_panels};
}

}  // namespace

bool Strassen::pays(const Schedule& schedule, const Dims& image, const std::vector<Filter>& filters,
                    Blocks blocks) {
  const Kernels& kernels = schedule.kernels();
  const size_t depth = image[3];
  const size_t rows = product_of(image) / depth;
  if (depth % (2 * kernels.lanes) != 0) return false;
  const auto all_can = [&](std::string_view kind) {
    return std::ranges::all_of(filters, [&](const Filter& filter) {
      return schedule.is_constant(filter.weights.place) &&
             schedule.can_pack(filter.weights.place, kind);
    });
  };
  if (!all_can(kStrassenPacking)) return false;
  if (!all_can(kPanelPacking)) return true;
  // Threads that share rows would each fetch them from many other cores, with nothing to hide that.
  if (schedule.has_many_threads() && blocks.of_panels > 1) return false;
  // Each image would be multiplied apart, with a row to spare.
  if (image[0] > 1 && image[1] * image[2] % 2 != 0) return false;
  size_t columns = 0;
  size_t plain_columns = 0;
  for (const Filter& filter : filters) {
    columns += padded_columns(kernels, filter);
    plain_columns += round_up(filter.weights.dims[0], kernels.lanes);
  }
  // The work of the busiest thread, in multiplications. Each float of the blocks' sums costs
  // about as much as this many.
  constexpr size_t kSumCost = 9;
  const size_t turns = divide_up(blocks.of_rows * blocks.of_panels, schedule.threads());
  const size_t pairs = divide_up(divide_up(rows, 2), blocks.of_rows);
  const size_t panels = count_panels(kernels, filters);
  const size_t own_columns = columns * divide_up(panels, blocks.of_panels) / panels;
  const size_t products =
      kStrassenProducts * pairs * (depth / 2 + kTileOverhead) * (own_columns / 2);
  const size_t sums = 2 * pairs * (depth + own_columns) * kSumCost;
  const double ns = schedule.multiplying_ns(turns * sums) +
                    schedule.with_weights_ns(schedule.multiplying_ns(turns * products),
                                             kStrassenProducts * depth * columns / 4,
                                             kStrassenProducts * depth * own_columns / 4);
  return pairs >= 4 * kernels.mr && ns < gemm_cost_ns(schedule, rows, depth, plain_columns);
}

Strassen::Strassen(Schedule& schedule, Phase& phase, const Dims& image,
                   const std::vector<Filter>& filters)
    : kernels_(&schedule.kernels()),
      rows_(product_of(image) / image[3]),
      image_rows_(image[1] * image[2]),
      depth_(image[3]) {
  const size_t floats_per_width = kStrassenProducts * depth_ / 2;
  for (const Filter& filter : filters) {
    const View& weights = filter.weights;
    const Panels halves(*kernels_, padded_columns(*kernels_, filter) / 2);
    const auto columns_of = [total = weights.dims[0]](Range half) {
      return std::min(2 * half.end, total) - 2 * half.begin;
    };
    const size_t floats = floats_per_width * halves.padded_columns();
    const Place place = schedule.add_packed(
        weights, {packing_format(kStrassenPacking), floats, halves.size(),
                  [=](const float* source, float* packed, size_t part) {
                    const Range half = halves[part];
                    pack_strassen_panel(source + 2 * half.begin * weights.strides[0], weights,
                                        columns_of(half), half.size(),
                                        packed + half.begin * floats_per_width);
                  }});
    panels_.reserve(panels_.size() + halves.size());
    for (size_t i = 0; i < halves.size(); ++i) {
      const Range half = halves[i];
      panels_.push_back({columns_of(half), half.size(), place + half.begin * floats_per_width,
                         filter.destination.from(0, 2 * half.begin)});
    }
    weight_floats_ += floats;
    phase.reads.push_back(place);
    filter.destination.declare(phase);
  }
  filters[0].destination.allow_in_place(schedule, phase, rows_, filters[0].weights.dims[0]);
}

double Strassen::cost_ns(const Schedule& schedule) const {
  return schedule.multiplying_ns(rows_ / 2 * weight_floats_);
}

size_t Strassen::scratch_floats(size_t rows) const {
  const size_t pairs = divide_up(rows, 2);
  return kStrassenProducts * (staggered(pairs * depth_ / 2) +
                              staggered(pairs * kernels_->nr_vectors * kernels_->lanes));
}

// A pair of rows shares its rounding errors and any NaN, so it must lie within one image.
void Strassen::multiply(const Frame& frame, GemmInput a, Range rows, Range panels) const {
  for (size_t begin = rows.begin; begin < rows.end;) {
    size_t end = (begin / image_rows_ + 1) * image_rows_;
    while (end < rows.end && (end - begin) % 2 == 0) end += image_rows_;
    end = std::min(end, rows.end);
    multiply_pairs(frame, a.data + (begin - rows.begin) * a.stride, a.stride, {begin, end}, panels);
    begin = end;
  }
}

void Strassen::multiply_pairs(const Frame& frame, const float* a, size_t stride, Range rows,
                              Range panels) const {
  const size_t pairs = divide_up(rows.size(), 2);
  const size_t half = depth_ / 2;
  const size_t operand_stride = staggered(pairs * half);
  float* operands = frame.scratch;
  float* products = operands + kStrassenProducts * operand_stride;
  kernels_->strassen_input({rows.size(), depth_, a, stride, operands, half}, operand_stride);
  for (size_t i = panels.begin; i < panels.end; ++i) {
    const Panel& panel = panels_[i];
    const size_t product_stride = staggered(pairs * panel.width);
    batched_gemm(*kernels_, {kStrassenProducts, pairs, half, panel.width},
                 {operands, operand_stride, half}, frame.at(panel.weights),
                 {products, product_stride, panel.width});
    const Destination to = panel.destination.from(rows.begin, 0);
    float* output = frame.at(to.output.place);
    kernels_->strassen_output({.rows = rows.size(),
                               .columns = panel.columns,
                               .width = panel.width,
                               .products = products,
                               .product_stride = product_stride,
                               .bias = to.bias ? frame.at(*to.bias) : nullptr,
                               .addend = to.addend ? frame.at(to.addend->place) : nullptr,
                               .addend_stride = to.addend ? to.addend->stride : 0,
                               .output = output,
                               .output_stride = to.output.stride,
                               .clamp = clamp_of(to.function.activation)});
    to.function.finish(*kernels_, frame, output, rows.size(), panel.columns, to.output.stride);
  }
}

void Strassen::add_to(Schedule& schedule, Phase phase, const Matrix& left, Blocks blocks) const {
  const size_t pairs = divide_up(rows_, 2);
  phase.method = "strassen";
  phase.cost_ns = cost_ns(schedule);
  phase.items = blocks.of_rows * blocks.of_panels;
  phase.scratch_floats = scratch_floats(2 * divide_up(pairs, blocks.of_rows));
  phase.run = [=, self = *this](const Frame& frame, size_t item) {
    const Range block = share(pairs, blocks.of_rows, item / blocks.of_panels);
    const Range rows{2 * block.begin, std::min(2 * block.end, self.rows_)};
    self.multiply(frame, {frame.at(left.from(rows.begin, 0).place), left.stride}, rows,
                  share(self.panels_.size(), blocks.of_panels, item % blocks.of_panels));
  };
  schedule.add(std::move(phase));
}

bool try_strassen(Schedule& schedule, const View& image, const std::vector<Filter>& filters) {
  const Strassen::Blocks blocks = choose_blocks(schedule, image.dims, filters);
  if (!Strassen::pays(schedule, image.dims, filters, blocks)) return false;
  Phase phase{.reads = {image.place}};
  const Strassen strassen(schedule, phase, image.dims, filters);
  strassen.add_to(schedule, std::move(phase), *image.matrix(), blocks);
  return true;
}

}  // namespace tandem::simd
