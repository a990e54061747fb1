#include "simd/steps/paired_gemm.hpp"

#include <algorithm>

#include "simd/runtime/memory.hpp"
#include "simd/steps/short_weights.hpp"

namespace tandem::simd {
namespace {

constexpr std::string_view kPairedPacking = "paired panels";
/// With fewer rows in a block, the weights do not arrive fast enough for pairs to gain anything.
constexpr size_t kLeastPairedRows = 20;

/// Weights are fetched this far ahead, which is about one block of the micro-kernel.
constexpr size_t kPrefetchLead = 200 * kPairedNR;

size_t depth_of(const Filter& filter) { return filter.weights.elements() / filter.weights.dims[0]; }

PairedGemm::Blocks choose_paired_blocks(size_t threads, size_t rows, size_t depth, size_t panels) {
  // Each block of rows reads all its weights, and each block of panels prepares its rows again.
  constexpr size_t kLeastRows = 48;
  constexpr size_t kBlockFloats = 48 << 10;
  if (rows >= threads * kLeastRows) {
    const size_t height = std::clamp<size_t>(kBlockFloats / depth, 112, 192);
    return {round_up(divide_up(rows, height), threads), 1};
  }
  size_t of_rows = std::max<size_t>(rows / kLeastRows, 1);
  while (threads % of_rows != 0) --of_rows;
  return {of_rows, std::min(threads / of_rows, panels)};
}

}  // namespace

std::optional<PairedGemm::Blocks> PairedGemm::plan(const Schedule& schedule, size_t rows,
                                                   const std::vector<Filter>& filters,
                                                   std::optional<size_t> bands) {
  if (schedule.paired() == nullptr || filters[0].weights.dims[1] % kPairedStep != 0) return {};
  const size_t depth = depth_of(filters[0]);
  size_t panels = 0;
  size_t plain_columns = 0;
  bool has_choice = true;
  for (const Filter& filter : filters) {
    const Place weights = filter.weights.place;
    if (!schedule.is_constant(weights) || !schedule.can_pack(weights, kPairedPacking)) return {};
    if (must_stay_short(schedule, filter.weights)) return {};
    const bool is_stored = schedule.is_stored_as(weights, kPairedPacking);
    if (!is_stored && schedule.is_stored_as(weights, kPanelPacking)) return {};
    has_choice &= !is_stored && schedule.can_pack(weights, kPanelPacking);
    panels += divide_up(filter.weights.dims[0], kPairedNR);
    plain_columns += round_up(filter.weights.dims[0], schedule.kernels().lanes);
  }
  const size_t threads =
      schedule.threads_for(std::max(schedule.multiplying_ns(rows * depth * plain_columns),
                                    schedule.passing_ns(depth * plain_columns)));
  const Blocks blocks =
      bands ? Blocks{*bands, 1} : choose_paired_blocks(threads, rows, depth, panels);
  if (!has_choice) return blocks;
  // The work of the busiest thread, in the plain GEMM's multiplications.
  constexpr size_t kEpilogueCost = 8;
  constexpr size_t kPreparingCost = 8;
  const size_t height = kPairedMR * divide_up(divide_up(rows, kPairedMR), blocks.of_rows);
  const size_t width = kPairedNR * divide_up(panels, blocks.of_panels);
  const size_t work = divide_up(blocks.of_rows * blocks.of_panels, threads) * height *
                      (width * (depth * 17 / 20 + kEpilogueCost) + (depth + 16) * kPreparingCost);
  const bool pays =
      height >= kLeastPairedRows && work * threads < rows * (depth + kTileOverhead) * plain_columns;
  return pays ? std::optional(blocks) : std::nullopt;
}

PairedGemm::PairedGemm(Schedule& schedule, Phase& phase, size_t rows, std::vector<Segment> segments,
                       const std::vector<Filter>& filters)
    : kernels_(&schedule.kernels()),
      paired_(schedule.paired()),
      rows_(rows),
      depth_(depth_of(filters[0])),
      segments_(std::move(segments)) {
  for (const Filter& filter : filters) {
    const size_t panels = divide_up(filter.weights.dims[0], kPairedNR);
    const auto pack = [weights = filter.weights, depth = depth_, floats = panel_floats(),
                       prepare = paired_->prepare_panel](const float* source, float* packed,
                                                         size_t part) {
      const size_t first = part * kPairedNR;
      float* const panel = packed + part * floats;
      pack_panel(source + first * weights.strides[0], weights,
                 std::min(kPairedNR, weights.dims[0] - first), kPairedNR, 1,
                 panel + kPairedHeaderRows * kPairedNR);
      prepare(panel, depth);
    };
    const Place place = schedule.add_packed(
        filter.weights,
        {packing_format(kPairedPacking, {}), panels * panel_floats(), panels, pack});
    matrices_.push_back({filter.weights.dims[0], panel_count_, place, filter.destination});
    panel_count_ += panels;
    phase.reads.push_back(place);
    filter.destination.declare(phase);
  }
  filters[0].destination.allow_in_place(schedule, phase, rows_, filters[0].weights.dims[0]);
}

double PairedGemm::cost_ns(const Schedule& schedule) const {
  const size_t weights = panel_count_ * panel_floats();
  return std::max(schedule.multiplying_ns(rows_ * weights), schedule.passing_ns(weights));
}

size_t PairedGemm::scratch_floats(size_t rows) const {
  return round_up(round_up(rows, kPairedMR) * (depth_ + kPairedRowExtra), kCacheLineFloats);
}

void PairedGemm::multiply(const Frame& frame, GemmInput a, Range rows, Range panels) const {
  const size_t weight_floats = panel_count_ * panel_floats();
  const bool is_thin = !gates_ && rows.size() < kLeastPairedRows;
  const bool prefetches_a = !a.next.empty() && weight_floats <= kCachedWeightFloats;
  GemmArgs args{.m = rows.size(),
                .a = a.data,
                .a_stride = a.stride,
                .a_offsets = a.rows,
                .segments = segments_.data(),
                .segment_count = segments_.size(),
                .kc = depth_,
                .streams_weights = rows_ <= kStreamingRows && segments_.size() == 1 &&
                                   weight_floats >= kStreamedWeightFloats};
  RowGates gates{};
  if (gates_) gates = {frame.at(gates_->place), gates_->stride, rows.begin, image_rows_};
  if (!is_thin) paired_->prepare_rows(args, gates, frame.scratch);
  auto matrix = std::ranges::upper_bound(matrices_, panels.begin, {}, &Columns::first_panel) - 1;
  for (size_t i = panels.begin; i < panels.end; ++i) {
    if ((i - matrix->first_panel) * kPairedNR >= matrix->count) ++matrix;
    const size_t column = (i - matrix->first_panel) * kPairedNR;
    const Destination& to = matrix->destination;
    args.nr = std::min(kPairedNR, matrix->count - column);
    args.panel = frame.at(matrix->weights + (i - matrix->first_panel) * panel_floats());
    args.bias = to.bias ? frame.at(*to.bias + column) : nullptr;
    args.addend = to.addend ? frame.at(to.addend->from(rows.begin, column).place) : nullptr;
    args.addend_stride = to.addend ? to.addend->stride : 0;
    args.output = frame.at(to.output.from(rows.begin, column).place);
    args.output_stride = to.output.stride;
    args.clamp = clamp_of(to.function.activation);
    args.next_weights_size = panel_floats();
    args.next_weights =
        args.panel + (is_thin ? panel_floats() : std::min(panel_floats(), kPrefetchLead));
    if (prefetches_a) {
      const Range part = share(a.next.size(), panels.size(), i - panels.begin);
      args.next_weights = a.next.data() + part.begin;
      args.next_weights_size = part.size();
    }
    (is_thin ? paired_->thin_gemm : paired_->gemm)(args, frame.scratch);
    to.function.finish(*kernels_, frame, args.output, args.m, args.nr, args.output_stride);
  }
}

void PairedGemm::add_to(Schedule& schedule, Phase phase, const Matrix& a,
                        const WindowOrigins& origins, Blocks blocks) && {
  const size_t tiles = divide_up(rows_, kPairedMR);
  const size_t most_rows = kPairedMR * divide_up(tiles, blocks.of_rows);
  const size_t workspace = scratch_floats(most_rows);
  const bool has_further_blocks = blocks.of_rows > schedule.threads();
  phase.method = gates_ ? "gate and paired gemm" : "paired gemm";
  phase.divides_rows = blocks.of_panels == 1;
  phase.cost_ns = cost_ns(schedule);
  phase.items = blocks.of_rows * blocks.of_panels;
  phase.scratch_floats = workspace + origins.scratch_floats(most_rows);
  phase.run = [=, self = std::move(*this)](const Frame& frame, size_t item) {
    const Range block = share(tiles, blocks.of_rows, item / blocks.of_panels);
    const Range rows{kPairedMR * block.begin, std::min(kPairedMR * block.end, self.rows_)};
    GemmInput input{frame.at(a.place), a.stride};
    if (!origins.empty()) {
      input.rows = origins.write(rows, frame.scratch + workspace);
    } else {
      input.data += rows.begin * a.stride;
      if (has_further_blocks && rows.end + rows.size() <= self.rows_)
        input.next = {input.data + rows.size() * a.stride, (rows.size() - 1) * a.stride};
    }
    self.multiply(frame, input, rows,
                  share(self.panel_count_, blocks.of_panels, item % blocks.of_panels));
  };
  schedule.add(std::move(phase));
}

bool try_paired_gemm(Schedule& schedule, const ConvolutionShape& shape, const View& image,
                     const std::vector<Filter>& filters) {
  if (shape.groups != 1) return false;
  const std::optional<PairedGemm::Blocks> blocks =
      PairedGemm::plan(schedule, shape.pixels(), filters);
  if (!blocks) return false;
  const View padded = as_padded_rows(schedule, image, shape.window);
  Phase phase{.reads = {padded.place}};
  PairedGemm gemm(schedule, phase, shape.pixels(),
                  window_segments(shape.window, padded, shape.input[3]), filters);
  std::move(gemm).add_to(schedule, std::move(phase), *padded.matrix(), {shape, padded}, *blocks);
  return true;
}

void add_gated_convolution(Schedule& schedule, const View& image, const Matrix& gates,
                           const Filter& filter, PairedGemm::Blocks blocks) {
  const size_t channels = image.dims[3];
  Phase phase{.reads = {image.place, gates.place}};
  PairedGemm gemm(schedule, phase, image.elements() / channels, {{0, channels}}, {filter});
  gemm.gate(gates, image.dims[1] * image.dims[2]);
  std::move(gemm).add_to(schedule, std::move(phase), *image.matrix(), {}, blocks);
}

}  // namespace tandem::simd
