#include "simd/steps/gemm.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "simd/runtime/caches.hpp"
#include "simd/runtime/memory.hpp"
#include "simd/steps/elementwise.hpp"
#include "simd/steps/short_weights.hpp"

namespace tandem::simd {
namespace {

// A KC x NR block of B and an MC x KC block of A share the L2 cache.
size_t kc_times_nr_floats() { return l2_floats() / 8; }
size_t mc_times_kc_floats() { return l2_floats() * 3 / 16; }

/// As pack_panel, with each pair of channels rounded into one float's room.
void pack_half_panel(const HalfKernels& half, const float* source, const View& weights,
                     size_t columns, size_t width, float scale, float* panel) {
  const size_t* dims = &weights.dims.back() - 3;
  const size_t* strides = &weights.strides.back() - 3;
  const Strides to = half.keeps_pairs_together ? Strides{1, 2} : Strides{width, 1};
  float pairs[2 * kMaxNR] = {};
  for (size_t c = 0; c < dims[1]; c += 2) {
    for (size_t tap = 0; tap < dims[2] * dims[3]; ++tap) {
      copy_block(2, columns,
                 source + c * strides[1] + tap / dims[3] * strides[2] + tap % dims[3] * strides[3],
                 {strides[1], strides[0]}, pairs, to);
      if (scale != 1)
        std::for_each_n(pairs, 2 * width, [scale](float& weight) { weight *= scale; });
      half.narrow({1, 2 * width, pairs, 0, panel + (tap * dims[1] + c) / 2 * width, 0});
    }
  }
}

void prefetch_instead(GemmArgs& args, std::span<const float> next) {
  if (next.empty()) return;
  args.next_weights = next.data();
  args.next_weights_size = next.size();
}

}  // namespace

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

PackedWeights pack_weights(Schedule& schedule, const Kernels& kernels, const HalfKernels* half,
                           const View& weights, float scale, std::optional<ShortFloat> stored_as) {
  const GemmTiling& tiling = half != nullptr ? half->tiling : kernels;
  const size_t lanes = tiling.lanes;
  const size_t axis = weights.dims.size() - 4;
  const size_t columns = weights.dims[axis];
  const size_t terms = weights.dims[axis + 1] * weights.dims[axis + 2] * weights.dims[axis + 3];
  const size_t depth = half != nullptr ? terms / 2 : terms;
  const size_t shrinkage = stored_as ? 2 : 1;
  const size_t groups = weights.elements() / columns / terms;
  const size_t group_floats = round_up(columns, lanes) * depth / shrinkage;
  const Panels panels(tiling, columns);
  const Place place = schedule.add_packed(
      weights, {packing_format(half != nullptr ? kHalfPanelPacking : kPanelPacking,
                               {lanes, std::bit_cast<std::uint32_t>(scale),
                                stored_as ? 1 + static_cast<size_t>(*stored_as) : 0})
                    .append(half != nullptr ? half->precision : ""),
                groups * group_floats, groups * panels.size(),
                [=](const float* source, float* packed, size_t part) {
                  const size_t group = part / panels.size();
                  const Range panel = panels[part % panels.size()];
                  source += weights.offset_of(group, axis) + panel.begin * weights.strides[axis];
                  packed += group * group_floats + panel.begin * depth / shrinkage;
                  const size_t width = round_up(panel.size(), lanes);
                  if (stored_as) {
                    std::vector<float> floats(width * depth);
                    pack_panel(source, weights, panel.size(), width, 1, floats.data());
                    return shorten(*stored_as, floats.data(), floats.size(),
                                   reinterpret_cast<std::uint16_t*>(packed));
                  }
                  if (half == nullptr)
                    return pack_panel(source, weights, panel.size(), width, scale, packed);
                  pack_half_panel(*half, source, weights, panel.size(), width, scale, packed);
                }});
  return {place, columns, group_floats};
}

double gemm_cost_ns(const Schedule& schedule, size_t rows, size_t depth, size_t columns) {
  const size_t threads = schedule.threads();
  const size_t panels = Panels(schedule.kernels(), columns).size();
  return schedule.with_weights_ns(
      schedule.multiplying_ns(rows * (depth + kTileOverhead) * columns / threads), depth * columns,
      depth * columns / (columns > rows ? std::min(threads, panels) : 1));
}

void batched_gemm(const Kernels& kernels, const BatchShape& shape, const MatrixBatch& left,
                  const float* panels, const MatrixBatch& output,
                  std::span<const float> next_weights) {
  const Segment segment{0, shape.depth};
  GemmArgs args{.m = shape.rows,
                .nr = shape.width,
                .a_stride = left.row_stride,
                .segments = &segment,
                .segment_count = 1,
                .output_stride = output.row_stride,
                .kc = shape.depth,
                .next_weights = panels,
                .next_weights_size = shape.depth * shape.width};
  for (size_t i = 0; i < shape.matrices; ++i) {
    args.a = left.data + i * left.matrix_stride;
    args.output = output.data + i * output.matrix_stride;
    args.panel = args.next_weights;
    args.next_weights += args.next_weights_size;
    if (i + 1 == shape.matrices) prefetch_instead(args, next_weights);
    kernels.gemm(args);
  }
}

PackedGemm::PackedGemm(const Kernels& kernels, const HalfKernels* half, size_t rows,
                       const std::vector<Segment>& segments, std::optional<ShortFloat> stored_as)
    : kernels_(&kernels),
      half_(half),
      shorts_(stored_as ? &kernels.short_weights[static_cast<size_t>(*stored_as)] : nullptr),
      tiling_(half != nullptr ? half->tiling : kernels),
      rows_(rows),
      k_blocks_(1) {
  for (const Segment& segment : segments) depth_ += segment.length;
  const size_t width = tiling_.nr_vectors * tiling_.lanes;
  // Few rows cannot repay a block of widened weights that leaves the L1 cache.
  constexpr size_t kFewRows = 32;
  constexpr size_t kWidenedFloats = 4 << 10;
  const bool stays_in_l1 = stored_as && rows > kThinRows && rows <= kFewRows;
  const size_t deepest = (stays_in_l1 ? kWidenedFloats : kc_times_nr_floats()) / width;
  const size_t kc = round_up(divide_up(depth_, divide_up(depth_, deepest)), tiling_.lanes);
  if (stored_as && rows > kThinRows) widened_floats_ = round_up(kc * width, kCacheLineFloats);
  for (Segment segment : segments) {
    while (segment.length != 0) {
      if (k_blocks_.back().depth == kc) k_blocks_.emplace_back();
      KBlock& block = k_blocks_.back();
      const size_t length = std::min(segment.length, kc - block.depth);
      if (!block.segments.empty() &&
          block.segments.back().offset + block.segments.back().length == segment.offset) {
        block.segments.back().length += length;
      } else {
        block.segments.push_back({segment.offset, length});
      }
      block.depth += length;
      segment = {segment.offset + length, segment.length - length};
    }
  }
}

void PackedGemm::add_columns(const PackedWeights& weights, size_t group, size_t a_offset,
                             const Destination& destination, std::shared_ptr<const Outlet> outlet) {
  has_outlets_ |= outlet != nullptr;
  const Panels panels(tiling_, weights.columns);
  matrices_.push_back({panels, panel_count_, a_offset, weights.place + group * weights.group_floats,
                       destination, std::move(outlet), group * weights.columns});
  panel_count_ += panels.size();
  padded_columns_ += panels.padded_columns();
}

double PackedGemm::cost_ns(const Schedule& schedule) const {
  return std::max(schedule.multiplying_ns(rows_ * depth_ * padded_columns_),
                  schedule.passing_ns(weight_floats()));
}

void PackedGemm::multiply_by_shorts(GemmArgs args, size_t width, float* widened) const {
  if (rows_ <= kThinRows) return shorts_->thin_gemm(args);
  shorts_->widen(reinterpret_cast<const std::uint16_t*>(args.panel), args.kc * width, widened);
  args.panel = widened;
  kernels_->gemm(args);
}

void PackedGemm::multiply(const Frame& frame, GemmInput a, Range rows, Range panels) const {
  const bool prefetches_a = !a.next.empty() && weight_floats() <= kCachedWeightFloats;
  // Kernels that do not keep pairs together sum in 16 bits for a while, and need longer runs.
  const bool streams = rows_ <= kStreamingRows && weight_floats() >= kStreamedWeightFloats &&
                       (half_ == nullptr || half_->keeps_pairs_together);
  auto matrix = std::ranges::upper_bound(matrices_, panels.begin, {}, &Columns::first_panel) - 1;
  GemmArgs args{.m = rows.size(), .a_stride = a.stride, .a_offsets = a.rows};
  for (size_t i = panels.begin; i < panels.end; ++i) {
    if (i == matrix->first_panel + matrix->panels.size()) ++matrix;
    const Range padded = matrix->panels.padded(i - matrix->first_panel);
    const bool ends_matrix = padded.end == matrix->panels.padded_columns();
    const Destination& to = matrix->destination;
    args.nr = ends_matrix ? matrix->panels[i - matrix->first_panel].size() : padded.size();
    args.a = a.data + matrix->a_offset;
    args.panel = frame.at(matrix->weights + floats_of(padded.begin * depth_));
    args.bias = to.bias ? frame.at(*to.bias + padded.begin) : nullptr;
    args.addend = to.addend ? frame.at(to.addend->from(rows.begin, padded.begin).place) : nullptr;
    args.addend_stride = to.addend ? to.addend->stride : 0;
    const Outlet* const outlet = matrix->outlet.get();
    const bool keeps_floats = outlet == nullptr || outlet->keeps_floats();
    args.output = keeps_floats ? frame.at(to.output.from(rows.begin, padded.begin).place)
                               : frame.scratch + widened_floats_;
    args.output_stride = keeps_floats ? to.output.stride : padded.size();
    args.clamp = {};
    for (const KBlock& block : k_blocks_) {
      args.segments = block.segments.data();
      args.segment_count = block.segments.size();
      args.kc = block.depth;
      args.streams_weights = streams && block.segments.size() == 1;
      const size_t block_floats = floats_of(block.depth * padded.size());
      args.next_weights_size = block_floats;
      args.next_weights = args.panel + args.next_weights_size;
      if (&block == &k_blocks_.back()) {
        args.clamp = clamp_of(to.function.activation);
        if (ends_matrix && i + 1 < panel_count_) args.next_weights = frame.at(matrix[1].weights);
        if (i + 1 == panels.end) prefetch_instead(args, frame.next_weights);
      }
      if (prefetches_a) {
        const Range part = share(a.next.size(), panels.size(), i - panels.begin);
        args.next_weights = a.next.data() + part.begin;
        args.next_weights_size = part.size();
      }
      if (shorts_ != nullptr) {
        multiply_by_shorts(args, padded.size(), frame.scratch);
      } else {
        (half_ != nullptr ? half_->gemm : kernels_->gemm)(args);
      }
      args.panel += block_floats;
      args.bias = nullptr;
      args.addend = args.output;
      args.addend_stride = args.output_stride;
    }
    to.function.finish(*kernels_, frame, args.output, args.m, args.nr, args.output_stride);
    if (outlet == nullptr) continue;
    const size_t column = matrix->first_column + padded.begin;
    outlet->write(frame, args.output, args.output_stride, rows, {column, column + args.nr});
  }
}

GemmBlocking::GemmBlocking(const Schedule& schedule, const GemmTiling& tiling, double cost_ns,
                           size_t rows, size_t depth, size_t columns, size_t panels,
                           bool prepares_rows)
    // Threads divide the larger of the two matrices, and each reads all of the smaller.
    : rows_(rows), panels_(panels), panels_outermost_(columns > rows) {
  const size_t threads = schedule.threads_for(cost_ns);
  const size_t tile = tiling.mr;
  const size_t most_blocks = std::max<size_t>(rows / tile, 1);
  constexpr size_t kLeastOwnTiles = 8;
  if (prepares_rows && most_blocks >= kLeastOwnTiles * threads) panels_outermost_ = false;
  if (panels_outermost_) {
    constexpr double kEvenEnough = 0.95;
    const auto is_even = [&](size_t items) {
      return static_cast<double>(items) >=
             kEvenEnough * static_cast<double>(round_up(items, threads));
    };
    while (!prepares_rows && !is_even(row_blocks_ * panels) && 2 * (row_blocks_ + 1) <= most_blocks)
      ++row_blocks_;
  } else {
    const size_t height = std::clamp(mc_times_kc_floats() / depth, 8 * tile, 32 * tile);
    row_blocks_ = std::min(round_up(divide_up(rows, height), threads), most_blocks);
  }
  // Items are at least this long, so that taking one costs next to nothing.
  constexpr double kLeastItemNs = 4000;
  const auto most_items = std::max(static_cast<size_t>(cost_ns / kLeastItemNs), threads);
  panel_blocks_ = std::clamp<size_t>(most_items / row_blocks_, 1, panels);
}

WindowOrigins::WindowOrigins(const ConvolutionShape& shape, const View& image)
    : height_(shape.output[1]),
      width_(shape.window.is_pointwise() ? 0 : shape.output[2]),
      image_stride_(image.strides[0]),
      row_stride_(image.strides[1] * shape.window.y.stride),
      pixel_stride_(image.strides[2] * shape.window.x.stride) {}

const size_t* WindowOrigins::write(Range rows, float* scratch) const {
  auto* const offsets = reinterpret_cast<size_t*>(scratch);
  const size_t step = pixel_stride_;
  for (size_t i = rows.begin; i < rows.end;) {
    const size_t line = i / width_;
    size_t offset =
        line / height_ * image_stride_ + line % height_ * row_stride_ + i % width_ * step;
    for (const size_t end = std::min(rows.end, (line + 1) * width_); i < end; ++i, offset += step)
      offsets[i - rows.begin] = offset;
  }
  return offsets;
}

std::vector<Segment> window_segments(const Window& window, const View& image, size_t length) {
  const auto& [y, x] = window;
  std::vector<Segment> segments;
  for (size_t i = 0; i < y.taps; ++i) {
    for (size_t j = 0; j < x.taps; ++j) {
      const size_t offset = i * y.dilation * image.strides[1] + j * x.dilation * image.strides[2];
      if (!segments.empty() && segments.back().offset + segments.back().length == offset) {
        segments.back().length += length;
      } else {
        segments.push_back({offset, length});
      }
    }
  }
  return segments;
}

void PackedGemm::add_to(Schedule& schedule, Phase phase, const Matrix& a,
                        const WindowOrigins& origins) && {
  phase.method = half_ != nullptr     ? std::string(half_->precision) + " gemm"
                 : shorts_ != nullptr ? "gemm of 16-bit weights"
                                      : "gemm";
  phase.cost_ns = cost_ns(schedule);
  const GemmBlocking blocking(schedule, tiling_, phase.cost_ns, rows_, depth_, padded_columns_,
                              panel_count_);
  phase.items = blocking.items();
  const size_t own_scratch = scratch_floats(blocking.most_rows());
  phase.scratch_floats = own_scratch + origins.scratch_floats(blocking.most_rows());
  if (schedule.has_many_threads()) {
    phase.first_weights = [matrices = matrices_, depth = depth_, kc = k_blocks_[0].depth, blocking,
                           shrinkage = shorts_ != nullptr ? 2U : 1U](const Frame& frame,
                                                                     size_t item) {
      const size_t i = blocking.panels(item).begin;
      const Columns& matrix = std::ranges::upper_bound(matrices, i, {}, &Columns::first_panel)[-1];
      const Range padded = matrix.panels.padded(i - matrix.first_panel);
      return std::span<const float>(frame.at(matrix.weights + padded.begin * depth / shrinkage),
                                    kc * padded.size() / shrinkage);
    };
  }
  phase.run = [gemm = std::move(*this), blocking, a, origins, own_scratch](const Frame& frame,
                                                                           size_t item) {
    const Range rows = blocking.rows(item);
    gemm.multiply(frame,
                  origins.empty() ? GemmInput{frame.at(a.from(rows.begin, 0).place), a.stride}
                                  : GemmInput{frame.at(a.place), 0,
                                              origins.write(rows, frame.scratch + own_scratch)},
                  rows, blocking.panels(item));
  };
  schedule.add(std::move(phase));
}

const HalfKernels* half_for(const Schedule& schedule, const ConvolutionShape& shape,
                            const std::vector<Filter>& filters) {
  const HalfKernels* half = schedule.half_for(shape.group_inputs());
  const auto is_constant = [&](const Filter& filter) {
    return schedule.is_constant(filter.weights.place);
  };
  if (half == nullptr || !std::ranges::all_of(filters, is_constant)) return nullptr;
  if (!schedule.can_pack(filters[0].weights.place, kHalfPanelPacking)) return nullptr;
  if (!schedule.can_pack(filters[0].weights.place, kPanelPacking)) return half;
  // The short sums at a network's start cancel heavily. In bf16 they cause three quarters of a
  // trained ResNet-50's error, and save 3% of its time.
  constexpr size_t kShortSum = 64;
  const bool is_early = shape.window.is_pointwise() && shape.depth() <= kShortSum &&
                        shape.output[1] * shape.output[2] > kShortSum;
  return is_early && std::string_view(half->precision) == "bf16" ? nullptr : half;
}

PackedGemm convolution_gemm(Schedule& schedule, Phase& phase, const ConvolutionShape& shape,
                            const View& image, const std::vector<Filter>& filters) {
  const auto& [y, x] = shape.window;
  const HalfKernels* half = half_for(schedule, shape, filters);
  const size_t group_floats = shape.group_inputs() / (half != nullptr ? 2 : 1);
  size_t widest = 0;
  std::optional<ShortFloat> stored_as = short_type_of(schedule, filters[0].weights);
  for (const Filter& filter : filters) {
    widest = std::max(widest, filter.weights.dims[0] / shape.groups);
    if (half != nullptr || short_type_of(schedule, filter.weights) != stored_as) stored_as.reset();
  }
  const Kernels& kernels = schedule.kernels_within(std::bit_ceil(widest));
  PackedGemm gemm(kernels, half, shape.pixels(), window_segments(shape.window, image, group_floats),
                  stored_as);
  for (const Filter& filter : filters) {
    const size_t columns = filter.weights.dims[0] / shape.groups;
    const PackedWeights weights = pack_weights(
        schedule, kernels, half,
        *filter.weights.reshaped({shape.groups, columns, shape.group_inputs(), y.taps, x.taps}), 1,
        stored_as);
    const std::shared_ptr<const Outlet> outlet =
        columns % 2 != 0 ? nullptr
                         : Outlet::offer(schedule, phase, filter.destination.output, shape.pixels(),
                                         filter.weights.dims[0]);
    for (size_t group = 0; group < shape.groups; ++group) {
      gemm.add_columns(weights, group, group * group_floats,
                       filter.destination.from(0, group * columns), outlet);
    }
    phase.reads.push_back(weights.place);
    filter.destination.declare(phase);
  }
  filters[0].destination.allow_in_place(schedule, phase, shape.pixels(),
                                        filters[0].weights.dims[0]);
  return gemm;
}

void add_convolution(Schedule& schedule, const ConvolutionShape& shape, View image,
                     const std::vector<Filter>& filters) {
  if (half_for(schedule, shape, filters) != nullptr) {
    image = Outlet::rounded(schedule, as_rows(schedule, image), shape.window);
  } else {
    image = as_padded_rows(schedule, image, shape.window);
  }
  Phase phase{.reads = {image.place}};
  PackedGemm gemm = convolution_gemm(schedule, phase, shape, image, filters);
  std::move(gemm).add_to(schedule, std::move(phase), *image.matrix(), {shape, image});
}

void add_matmul(Schedule& schedule, View left, const View& right, const Dims& batch, float scale,
                const Destination& destination) {
  const size_t rank = batch.size();
  const size_t depth = right.dims[rank];
  const size_t columns = right.dims[rank + 1];
  View weights = right;
  std::swap(weights.dims[rank], weights.dims[rank + 1]);
  std::swap(weights.strides[rank], weights.strides[rank + 1]);
  weights.dims.resize(rank + 4, 1);
  weights.strides.resize(rank + 4, 0);

  // With one right matrix, the left ones stack into one.
  const bool stacked = right.elements() == depth * columns;
  if (stacked || (left.strides.back() != 1 && depth != 1)) left = as_rows(schedule, left);
  const HalfKernels* half =
      stacked && schedule.is_constant(right.place) ? schedule.half_for(depth) : nullptr;
  const std::optional<ShortFloat> stored_as =
      half == nullptr && scale == 1 ? short_type_of(schedule, right) : std::nullopt;
  const PackedWeights packed =
      pack_weights(schedule, schedule.kernels(), half, weights, scale, stored_as);
  if (half != nullptr) {
    Dims dims = left.dims;
    dims.back() /= 2;
    left = *Outlet::rounded(schedule, *left.reshaped({1, left.elements() / depth, 1, depth}), {})
                .reshaped(dims);
  }
  const size_t count = stacked ? 1 : product_of(batch);
  const size_t rows = product_of(batch) * left.dims[rank] / count;
  const auto leading = [&](const Dims& all) { return Dims(all.begin(), all.end() - 2); };
  const View lefts = View{{}, leading(left.dims), leading(left.strides)}.broadcast(batch);
  const View groups = View::packed({}, leading(right.dims), dense_order(rank)).broadcast(batch);

  PackedGemm gemm(schedule.kernels(), half, rows, {{0, left.dims.back()}}, stored_as);
  Phase phase{.reads = {left.place, packed.place}};
  const std::shared_ptr<const Outlet> outlet =
      stacked ? Outlet::offer(schedule, phase, destination.output, rows, columns) : nullptr;
  for (size_t i = 0; i < count; ++i) {
    gemm.add_columns(packed, groups.offset_of(i, rank), lefts.offset_of(i, rank),
                     destination.from(i * rows, 0), outlet);
  }
  destination.declare(phase);
  destination.allow_in_place(schedule, phase, count * rows, columns);
  std::move(gemm).add_to(schedule, std::move(phase),
                         stacked ? *left.matrix() : Matrix{left.place, left.strides[rank]});
}

}  // namespace tandem::simd
