#include "gpu/variants.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace tandem::gpu {
namespace {

using enum Engine;

constexpr Tile kTiles[] = {
    // engine, rows, columns, depth, item rows, item columns, slices, stages, and the model.
    {kDirect, 32, 32, 4, 4, 4, 1, 0, 60, 100, 300},
    {kDirect, 64, 64, 4, 4, 8, 1, 0, 200, 300, 400},
    {kDirect, 64, 32, 4, 8, 4, 1, 0, 130, 200, 400},
    {kDirect, 4, 64, 4, 1, 4, 1, 0, 30, 30, 250},
    {kDirect, 4, 4, 4, 4, 4, 1, 0, 60, 100, 400},
    {kStaged, 128, 128, 16, 8, 8, 1, 2, 1500, 2500, 1800},
    {kStaged, 128, 64, 16, 8, 8, 1, 3, 780, 1300, 1000},
    {kStaged, 128, 96, 16, 8, 12, 1, 3, 1150, 1900, 1400},
    {kStaged, 128, 32, 16, 8, 4, 1, 3, 450, 700, 600},
    {kStaged, 64, 64, 16, 8, 4, 1, 3, 440, 700, 600},
    {kStaged, 64, 64, 32, 8, 8, 2, 2, 820, 900, 1000},
    {kStaged, 64, 32, 32, 8, 4, 4, 3, 470, 500, 550},
    {kStaged, 32, 64, 32, 8, 4, 4, 3, 470, 500, 550},
    {kStaged, 32, 32, 32, 4, 4, 4, 4, 290, 300, 350},
    {kStaged, 32, 32, 64, 8, 4, 8, 2, 470, 350, 600},
    {kStaged, 16, 32, 64, 4, 4, 4, 3, 310, 200, 420},
    {kStaged, 32, 32, 16, 4, 4, 1, 2, 170, 250, 600},
    {kMatrix, 128, 128, 32, 8, 16, 1, 2, 400, 1500, 700},
    {kMatrix, 128, 128, 32, 8, 8, 1, 2, 400, 1500, 500},
    {kMatrix, 128, 96, 32, 4, 24, 1, 3, 340, 1200, 450},
    {kMatrix, 128, 64, 32, 8, 8, 1, 3, 280, 800, 400},
    {kMatrix, 128, 32, 32, 4, 8, 1, 4, 220, 450, 280},
    {kMatrix, 64, 64, 64, 4, 8, 1, 2, 360, 450, 600},
    {kMatrix, 64, 64, 32, 4, 8, 1, 5, 190, 450, 230},
    {kMatrix, 64, 32, 64, 2, 8, 2, 3, 270, 300, 350},
    {kMatrix, 32, 64, 64, 2, 8, 2, 3, 270, 300, 350},
    {kMatrix, 32, 32, 64, 2, 4, 2, 5, 180, 200, 200},
    {kMatrix, 16, 32, 128, 2, 4, 4, 3, 270, 150, 350},
};

constexpr std::array kSplits{1, 2, 3, 4, 6, 8, 12, 16};
constexpr double kLaunchNs = 4000;
constexpr double kSplitNs = 1500;
constexpr double kBytesPerUnitNs = 18;

bool is_product(const Step& step) { return step.kind == Kind::kProduct; }

/// Bytes through memory, if every operand passes once.
double traffic(const Step& step, bool half) {
  const Job& job = step.job;
  const Window& window = job.window;
  double per_row = job.columns * (step.has(kAddend) ? 2.0 : 1.0);
  if (step.kind == Kind::kWinogradIn || step.kind == Kind::kWinogradOut) {
    per_row *= 36 + 16;
  } else if (window.height > 0) {
    per_row += job.channels.value * std::min(window.stride_y, window.kernel_height) *
               std::min(window.stride_x, window.kernel_width.value);
  }
  return per_row * job.rows * job.batches * (half ? 2 : 4);
}

double estimate_product(const Batch& batch, const Variant& variant, const Limits& limits) {
  const Tile& tile = *variant.kernel.tile;
  // Staging a depthwise convolution reads nine taps and their weights for each element.
  const double staging = variant.kernel.with_depthwise ? 0.5 * tile.rows * tile.depth : 0;
  const int deepest = deepest_product(batch);
  double groups = 0;
  double cost = 0;
  double latency = 0;
  double bytes = 0;
  for (const Step& step : batch) {
    bytes += traffic(step, variant.kernel.half);
    if (!is_product(step)) continue;
    Job job = step.job;
    const int count = cut_into_groups(job, step.kind, variant, deepest);
    const int splits = job.splits.value;
    groups += count;
    cost += count * (job.steps_per_split * (tile.step_cost + staging) +
                     tile.fixed_cost * (splits > 1 ? 1.5 : 1));
    latency = std::max(latency, job.steps_per_split * (tile.step_latency + 2 * staging) +
                                    tile.fixed_cost +
                                    (splits > 1 ? kSplitNs + splits * tile.fixed_cost / 4 : 0));
  }
  const double busiest = std::ceil(groups / limits.compute_units) * cost / groups;
  return std::hypot(std::max(busiest, latency), bytes / kBytesPerUnitNs / limits.compute_units);
}

bool allows(const Batch& batch, const Tile& tile) {
  const Step& step = batch[0];
  if (step.for_matrix_units != (tile.engine == kMatrix)) return false;
  if (tile.engine == kDirect) return step.method != Method::kGemm && !step.has(kTaps);
  return step.method != Method::kDirect;
}

void add_product_variants(const Batch& batch, Kernel kernel, const Limits& limits,
                          std::vector<Variant>& list) {
  kernel.with_pooling = !std::ranges::all_of(batch, is_product);
  kernel.with_depthwise = batch[0].has(kTaps);
  for (const Tile& tile : tiles()) {
    if (!allows(batch, tile)) continue;
    kernel.tile = &tile;
    kernel.threads = tile.threads();
    kernel.with_split = limits.coherent && tile.engine != kDirect;
    const std::int64_t steps = divide_up(deepest_product(batch), tile.depth);
    const std::int64_t tile_count = divide_up(batch[0].job.rows, tile.rows) *
                                    divide_up(batch[0].job.columns, tile.columns) *
                                    batch[0].job.batches;
    for (const int splits : kSplits) {
      if (splits > 1 && (!kernel.with_split || splits > steps)) break;
      if (splits > 1 && tile_count * splits > 8 * limits.compute_units) break;
      Variant variant{kernel, splits};
      variant.estimate_ns = estimate_product(batch, variant, limits);
      // The figures are of a GPU whose local memory is fast.
      if (!limits.fast_local_memory && tile.engine != kDirect) variant.estimate_ns *= 8;
      list.push_back(variant);
    }
  }
}

void add_plain_variants(const Batch& batch, Kernel kernel, const Limits& limits,
                        std::vector<Variant>& list) {
  double bytes = 0;
  for (const Step& step : batch) bytes += traffic(step, kernel.half);
  const double ns = bytes / kBytesPerUnitNs / limits.compute_units;
  const Job& job = batch[0].job;
  const bool may_share = kernel.kind == Kind::kSoftmax || kernel.kind == Kind::kPool;
  const bool should_share = kernel.kind == Kind::kSoftmax ? job.columns >= 64 : job.depth >= 32;
  double rank = 0;
  for (const int threads : {128, 256, 64, 16, 1}) {
    kernel.threads = threads;
    kernel.lanes = 1;
    list.push_back({kernel, 1, ns + ++rank});
    if (!may_share || threads < 64) continue;
    kernel.lanes = kernel.kind == Kind::kSoftmax ? threads : 16;
    list.push_back({kernel, 1, ns + rank + (should_share && limits.fast_local_memory ? -9 : 9)});
  }
}

}  // namespace

std::span<const Tile> tiles() { return kTiles; }

std::size_t Tile::local_bytes() const {
  const int staged = stages * (rows + columns) * depth * (engine == kMatrix ? 2 : 4);
  return std::max(staged, slices > 1 ? slices * rows * columns * 4 : 0);
}

std::string Tile::name() const {
  const char* prefix = engine == kDirect ? "direct" : engine == kStaged ? "staged" : "matrix";
  return prefix + std::to_string(rows) + 'x' + std::to_string(columns) +
         (engine == kDirect ? "" : 'x' + std::to_string(depth) + 'w' + std::to_string(threads()));
}

std::size_t Kernel::local_bytes() const {
  if (tile != nullptr) return tile->local_bytes();
  return lanes > 1 ? threads * 16 : 0;
}

std::string Variant::name() const {
  if (kernel.tile != nullptr) {
    return kernel.tile->name() + (splits > 1 ? '/' + std::to_string(splits) : "");
  }
  return (kernel.lanes > 1 ? "shared" : "plain") + std::to_string(kernel.threads);
}

int deepest_product(const Batch& batch) {
  int deepest = 1;
  for (const Step& step : batch) deepest = std::max(deepest, is_product(step) ? step.job.depth : 1);
  return deepest;
}

int cut_into_groups(Job& job, Kind kind, const Variant& variant, int deepest) {
  const Kernel& kernel = variant.kernel;
  if (kind == Kind::kProduct) {
    const Tile& tile = *kernel.tile;
    const std::int64_t steps = divide_up(job.depth, tile.depth);
    const std::int64_t longest = divide_up(divide_up(deepest, tile.depth), variant.splits);
    job.splits = make_divisor(divide_up(steps, longest));
    job.steps_per_split = static_cast<int>(divide_up(steps, job.splits.value));
    job.row_tiles = make_divisor(divide_up(job.rows, tile.rows));
    job.column_tiles = make_divisor(divide_up(job.columns, tile.columns));
    return job.batches * job.row_tiles.value * job.column_tiles.value * job.splits.value;
  }
  const bool by_quads = kind == Kind::kMap || kind == Kind::kPool || kind == Kind::kDepthwise;
  const int item_columns = kind == Kind::kSoftmax ? job.columns : by_quads ? 4 : 1;
  job.column_tiles = make_divisor(divide_up(job.columns, item_columns));
  return static_cast<int>(
      divide_up(std::int64_t{job.rows} * job.column_tiles.value, kernel.threads / kernel.lanes));
}

std::vector<Variant> variants(const Batch& batch, bool half, const Limits& limits) {
  Kernel kernel{.kind = batch[0].kind, .half = half};
  if (kernel.kind == Kind::kProduct || kernel.kind == Kind::kDepthwise ||
      kernel.kind == Kind::kPool) {
    kernel.general = limits.emulated || std::ranges::any_of(batch, &Step::is_general);
  } else if (kernel.kind == Kind::kWinogradOut) {
    kernel.general = limits.emulated || std::ranges::any_of(batch, [](const Step& step) {
                       return step.job.activation.kind != kClamp;
                     });
  }
  std::vector<Variant> list;
  (is_product(batch[0]) ? add_product_variants : add_plain_variants)(batch, kernel, limits, list);
  std::erase_if(list, [&](const Variant& variant) {
    return variant.kernel.threads > limits.max_threads ||
           variant.kernel.local_bytes() > limits.local_bytes;
  });
  for (Variant& variant : list) variant.estimate_ns += kLaunchNs;
  // An emulated device keeps to the order of the table, and so to one kernel.
  if (!limits.emulated || !is_product(batch[0])) {
    std::ranges::stable_sort(list, {}, &Variant::estimate_ns);
  }
  return list;
}

}  // namespace tandem::gpu
