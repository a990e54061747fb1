#include "gpu/variants.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "gpu/board_tiles.hpp"
#include "gpu/build_time.hpp"
#include "gpu/routines.hpp"
#include "gpu/tokens.hpp"

namespace tandem::gpu {
namespace {

using enum Engine;

// Fitted with the figures of tiles.cpp.
constexpr double kShareWriteNs = 0.103;  // For each element of a tile, as is the next.
constexpr double kShareReadNs = 0.037;
constexpr double kDepthwiseNs = 0.42;  // For each element staged.
constexpr double kTapNs = 0.06;  // For each product in a large depthwise window, as is the next.
constexpr double kStripTapNs = 0.022;
constexpr double kBytesPerUnitNs = 20;
constexpr double kChainedResultNs = 0.6;  // Of a depthwise convolution without a stride.
constexpr double kLightSavingNs = 620;    // For a level of depthwise convolutions.

constexpr std::array kSplits{1, 2, 3, 4, 6, 8, 12, 16};

bool is_product(const Step& step) { return step.kind == Kind::kProduct; }

bool is_window(const Step& step) {
  return step.kind == Kind::kPool || step.kind == Kind::kDepthwise;
}

/// Bytes through memory, if every operand passes once.
double traffic(const Step& step, bool half) {
  const Job& job = step.job;
  const Window& window = job.window;
  double per_row = job.columns * (step.has(kAddend) || step.is_byte_level() ? 2.0 : 1.0);
  if (step.kind == Kind::kWinogradIn || step.kind == Kind::kWinogradOut) {
    per_row *= 36 + 16;
  } else if (window.height > 0) {
    per_row += job.channels.value * std::min(window.stride_y, window.kernel_height) *
               std::min(window.stride_x, window.kernel_width.value);
  }
  return per_row * job.rows * job.batches * (step.bytes || step.is_byte_level() ? 1 : half ? 2 : 4);
}

/// The products in the batch's depthwise windows, beyond those that memory's time hides.
double further_taps(const Batch& batch) {
  double taps = 0;
  for (const Step& step : batch) {
    const Job& job = step.job;
    if (step.kind == Kind::kDepthwise)
      taps += 1.0 * job.rows * job.columns * std::max(job.depth - 9, 0);
  }
  return taps;
}

double unstrided_depthwise_results(const Batch& batch) {
  double results = 0;
  for (const Step& step : batch) {
    if (step.kind == Kind::kDepthwise && step.job.window.stride_x == 1)
      results += 1.0 * step.job.rows * step.job.columns;
  }
  return results;
}

/// A smooth maximum of three bounds: the busiest unit, the longest work-group, and memory.
double estimate_tiled(const Batch& batch, const Variant& variant, const Limits& limits) {
  const Kernel& kernel = variant.kernel;
  const Tile& tile = *kernel.tile;
  const Catalogue& costs = *limits.catalogue;
  const double area = tile.rows * tile.columns;
  const double staging = kernel.with_depthwise ? kDepthwiseNs * tile.rows * tile.depth : 0;
  double groups = 0;
  double cost = 0;
  double bytes = 0;
  int steps = 0;
  int splits = 1;
  for (const Step& step : batch) {
    // Few work-items fit beside the stages of a tile, so windows are slower here than alone, and a
    // byte takes as long as a half.
    bytes += traffic(step, kernel.half) * (is_product(step) ? 1 : kernel.bytes ? 6 : 3);
    if (!is_product(step)) continue;
    Job job = step.job;
    const int count = cut_into_groups(job, step.kind, variant, deepest_product(batch));
    groups += count;
    cost += count * (job.steps_per_split * (tile.step_cost + staging) + tile.fixed_cost +
                     (job.splits.value > 1 ? kShareWriteNs * area : 0));
    steps = std::max(steps, job.steps_per_split);
    splits = std::max(splits, job.splits.value);
  }
  // A launch deals its groups out evenly. A chain's take places as they fall free, often all of a
  // unit's together.
  const int at_once = kernel.chained ? std::max(tile.places, 1) : 1;
  const double rounds = at_once * std::ceil(groups / at_once / limits.compute_units);
  const double busiest = (at_once > 1 ? 0.82 : 1) * rounds * cost / std::max(groups, 1.0);
  const double longest = steps * (tile.step_latency + staging) + 1.45 * tile.fixed_cost;
  // A light tile has twice as many work-groups to hide its waits.
  const double waiting = !kernel.chained || tile.engine != kMatrix ? 0 : tile.is_light ? 0.3 : 1;
  const double memory = (bytes / kBytesPerUnitNs + kTapNs * further_taps(batch) +
                         waiting * kChainedResultNs * unstrided_depthwise_results(batch)) /
                        limits.compute_units;
  const double saving = tile.is_light && batch[0].kind == Kind::kDepthwise ? kLightSavingNs : 0;
  return smooth_maximum(busiest, longest, memory) - saving +
         waiting * costs.queued_group_ns * std::max(rounds - at_once, 0.0) +
         (splits > 1 ? costs.split_ns + splits * kShareReadNs * area : 0) +
         (kernel.chained ? costs.level_ns + costs.late_group_ns * std::max(rounds - 1, 0.0)
                         : costs.launch_ns);
}

/// Whether the kernel is among the built ones. If only a wider form is, it becomes that.
bool admit(Kernel& kernel, const BuiltKernels* built) {
  const auto is_built = [&] { return std::ranges::find(*built, kernel) != built->end(); };
  if (built == nullptr || is_built()) return true;
  if (kernel.tile == nullptr && !kernel.chained) kernel.omitted = 0;
  kernel.widen_to({.general = false, .gated = true});
  if (is_built()) return true;
  kernel.widen_to({});
  return is_built();
}

bool can_omit(const Batch& batch, int code) {
  return std::ranges::none_of(batch,
                              [&](const Step& step) { return (code_needed(step) & code) != 0; });
}

bool has_tile(const BuiltKernels* built, const Tile& tile) {
  return built == nullptr || std::ranges::find(*built, &tile, &Kernel::tile) != built->end();
}

bool allows(const Batch& batch, const Tile& tile) {
  const Step& step = batch[0];
  if (step.for_matrix_units != (tile.engine == kMatrix)) return false;
  // They do without the first-level cache, which the overlapping windows of a picture need.
  const bool suits_warpgroups =
      !step.has(kTaps) && step.job.channels.value >= (step.bytes ? 128 : 32);
  if (tile.warpgroups && !suits_warpgroups) return false;
  if (tile.engine == kDirect) return step.method != Method::kGemm && !step.has(kTaps);
  return step.method != Method::kDirect;
}

/// The others have no registers to spare, or too few work-items to hold a row.
bool has_room_for_routines(const Tile& tile) {
  return !tile.is_light && !tile.warpgroups && 16 * tile.threads() >= kLongestHeldRow;
}

/// Each with its own launch, or else as a level of a chain.
void add_tile_variants(const Batch& batch, Kernel kernel, const Tile& tile, const Limits& limits,
                       const BuiltKernels* built, Variants& list) {
  kernel.kind = Kind::kProduct;
  kernel.tile = &tile;
  kernel.threads = tile.threads();
  kernel.with_split = limits.coherent && tile.engine != kDirect;
  kernel.with_pooling = !kernel.chained && !std::ranges::all_of(batch, is_product);
  kernel.with_depthwise = is_product(batch[0]) && batch[0].has(kTaps);
  use_board_features(kernel, batch, limits);
  const int omitted = limits.omitted & (kernel.chained ? ~0 : kGateCode);
  kernel.omitted = can_omit(batch, omitted) ? omitted : 0;
  if (kernel.chained && !kernel.bytes && has_room_for_routines(tile)) {
    kernel.with_rows = limits.chains_rows;
    kernel.with_excitation = limits.chains_excitation;
    if (tile.engine == kMatrix && limits.chained_head > 0) {
      kernel.head = limits.chained_head;
      kernel.queries = 2;
      kernel.engine = kMatrix;
    }
  }
  // A routine is the same whatever the chain's products need.
  if (has_routine(batch[0].kind) || batch[0].is_byte_level()) kernel.general = limits.emulated;
  if (!admit(kernel, built)) return;
  const bool is_plain = !kernel.general && !kernel.gated && !kernel.bytes &&
                        (is_product(batch[0]) || is_window(batch[0]));
  if (tile.is_light && !(kernel.chained && is_plain)) return;
  if (has_routine(batch[0].kind)) return add_chained_routines(batch, kernel, limits, list);
  const Job& job = batch[0].job;
  const std::int64_t steps = divide_up(deepest_product(batch), tile.depth);
  const std::int64_t tile_count =
      divide_up(job.rows, tile.rows) * divide_up(job.columns, tile.columns) * job.batches;
  for (const int splits : kSplits) {
    if (splits > 1 && (!kernel.with_split || splits > steps)) break;
    if (splits > 1 && tile_count * splits > 8 * limits.compute_units) break;
    Variant variant{kernel, splits};
    variant.estimate_ns = estimate_tiled(batch, variant, limits);
    // The figures are of a GPU whose local memory is fast.
    if (!limits.fast_local_memory && tile.engine != kDirect) variant.estimate_ns *= 8;
    list.push_back(variant);
  }
}

/// The side of the step's windows, if they can be taken in strips; else 0.
int strip_side(const Step& step) {
  const Window& w = step.job.window;
  const int side = w.kernel_height;
  const int width = w.kernel_width.value;
  // With a wider dilation, most of a strip would lie beyond the line.
  if (w.stride_x != 1 || (w.dilation_x > 1 && 3 * w.dilation_x > w.output_width.value)) return 0;
  if (step.kind != Kind::kDepthwise) return side == 3 && width == 3 && w.dilation_x == 1 ? 3 : 0;
  if (side == width && (side == 3 || side == 5 || side == 7)) return side;
  return width >= 3 ? kAnyStripSide : 0;
}

void add_plain_variants(const Batch& batch, Kernel kernel, const Limits& limits,
                        const BuiltKernels* built, Variants& list) {
  double bytes = 0;
  for (const Step& step : batch) bytes += traffic(step, kernel.half);
  const double memory_ns = bytes / kBytesPerUnitNs / limits.compute_units;
  const double ns = limits.catalogue->launch_ns + memory_ns;
  const Job& job = batch[0].job;
  const bool may_share = by_rows(kernel.kind) || kernel.kind == Kind::kPool;
  const int shortest_shared = kernel.kind == Kind::kSoftmax ? 64 : 17;
  const bool should_share =
      limits.fast_local_memory &&
      (by_rows(kernel.kind) ? job.columns >= shortest_shared : is_wide_pool(job));
  const int side = is_window(batch[0]) ? strip_side(batch[0]) : 0;
  const bool may_strip =
      side > 0 && std::ranges::count(batch, side, strip_side) == std::ssize(batch);
  const bool is_large = std::int64_t{job.rows} * job.columns >= 4096 * limits.compute_units;
  const bool should_strip = !limits.emulated && (is_large || side > 3);
  const bool holds_rows =
      std::ranges::all_of(batch, normalises) && std::ranges::all_of(batch, &Step::fits_a_chain);
  kernel.quantises = has_routine(kernel.kind) && std::ranges::any_of(batch, &Step::quantises);
  if (kernel.kind == Kind::kRows)
    kernel.general = limits.emulated || std::ranges::any_of(batch, normalises);
  if (kernel.kind == Kind::kMap && can_omit(batch, kExpressionCode))
    kernel.omitted = limits.omitted & kExpressionCode;
  if (kernel.kind == Kind::kPick && !limits.emulated && can_omit(batch, kFunctionCode))
    kernel.omitted = kFunctionCode;
  const bool should_block = kernel.kind == Kind::kMap && !limits.emulated && suits_blocks(job);
  // What the other forms lose against strips, which decides whether those are worth building.
  const double loss_ns = !limits.matrix_units         ? 0
                         : should_block || holds_rows ? 2 * memory_ns
                         : may_strip && should_strip  ? 0.8 * memory_ns
                                                      : 0;
  // Otherwise the times differ too little for a model, so these only put the variants in order.
  double rank = 0;
  const double taps = further_taps(batch);
  for (const int threads : {128, 256, 64, 16, 1}) {
    kernel.threads = threads;
    const auto add = [&](int lanes, bool strips, double bonus) {
      Variant variant{kernel, 1, (threads == 1 ? 30 * ns : ns) + rank - bonus};
      variant.kernel.lanes = lanes;
      variant.kernel.strips = strips;
      if (may_strip && strips) variant.kernel.strip_side = side;
      const double tap_ns = strips && should_strip ? kStripTapNs : kTapNs;
      variant.estimate_ns += tap_ns * taps / limits.compute_units + (strips ? 0 : loss_ns);
      if (admit(variant.kernel, built)) list.push_back(variant);
    };
    ++rank;
    add(1, false, 0);
    if (threads < 64) continue;
    if (may_share) add(by_rows(kernel.kind) ? threads : kPoolLanes, false, should_share ? 9 : -9);
    if (kernel.kind == Kind::kMap) add(1, true, should_block ? 9 : -9);
    if (holds_rows && 16 * threads >= kLongestHeldRow)
      add(threads, true, limits.fast_local_memory ? 18 : -18);
    if (may_strip) add(1, true, should_strip ? 9 : -9);
  }
}

const char* attention_form(const Kernel& kernel) {
  return kernel.warpgroups ? "warpgroups" : kernel.shares_keys ? "shared" : name_of(kernel.engine);
}

bool can_chain(const Batch& batch, const Tile& tile, bool half, const Limits& limits) {
  if (!limits.chains || tile.engine == kDirect || !can_omit(batch, limits.omitted)) return false;
  const bool bytes = tile.packing > 1;
  if (bytes && (!limits.dot_products || tile.warpgroups)) return false;
  if (is_product(batch[0])) return allows(batch, tile) && !batch[0].has(kTaps);
  const auto has_computed_taps = [](const Step& step) {
    return is_window(step) && step.has(kTaps) && step.job.operands[kTaps].space != kConstants;
  };
  if (std::ranges::any_of(batch, has_computed_taps)) return false;
  const bool matrix_units = bytes ? limits.byte_matrix_units : half && limits.matrix_units;
  const bool has_code =
      has_routine(batch[0].kind)
          ? has_room_for_routines(tile) && can_chain_routine(batch, limits)
          : is_window(batch[0]) || std::ranges::all_of(batch, &Step::is_byte_level);
  return has_code && (tile.engine == kMatrix) == matrix_units;
}

}  // namespace

std::size_t Kernel::local_bytes() const {
  const std::size_t own = tile != nullptr ? tile->local_bytes() : lanes > 1 ? threads * 16 : 0;
  return std::max(own, routine_bytes(*this));
}

const Tile* Kernel::chain() const {
  static constexpr Tile kTokenChain{};
  return !chained ? nullptr : tile != nullptr ? tile : &kTokenChain;
}

void Kernel::widen_to(const Kernel& other) {
  general |= other.general;
  gated = !general && (gated || other.gated);
}

std::string Kernel::source_name() const {
  switch (kind) {
    case Kind::kMap: return "map";
    case Kind::kSoftmax: return "softmax";
    case Kind::kRows: return "rows";
    case Kind::kResample: return "resample";
    case Kind::kPick: return "pick";
    case Kind::kBlocks: return chained ? "token" : "block_weights";
    case Kind::kCache: return "attention_cached";
    case Kind::kLrn: return "lrn";
    case Kind::kPool:
    case Kind::kDepthwise: return "slide";
    case Kind::kWinogradIn:
    case Kind::kWinogradOut: return "winograd";
    case Kind::kBytes: return "bytes";
    case Kind::kByteMap: return "byte_map";
    case Kind::kAttention: return std::string("attention_") + attention_form(*this);
    case Kind::kExcitation: return "excite";
    case Kind::kProduct: break;
  }
  return tile->engine == kDirect ? "direct" : "staged";
}

std::string Variant::name() const {
  if (kernel.tile != nullptr) {
    return (kernel.chained ? "chained-" : "") + kernel.tile->name() +
           (splits > 1 ? '/' + std::to_string(splits) : "");
  }
  if (kernel.kind == Kind::kAttention) {
    return attention_form(kernel) + std::to_string(kernel.head) + (kernel.strips ? "+x" : "x") +
           std::to_string(kernel.queries) + 'w' + std::to_string(kernel.threads) +
           (splits > 1 ? '/' + std::to_string(splits) : "");
  }
  const char* form = kernel.chained     ? "chained-token"
                     : kernel.strips    ? "strips"
                     : kernel.lanes > 1 ? "shared"
                                        : "plain";
  return form + std::to_string(kernel.threads);
}

int deepest_product(const Batch& batch) {
  int deepest = 1;
  for (const Step& step : batch) deepest = std::max(deepest, is_product(step) ? step.job.depth : 1);
  return deepest;
}

int cut_into_groups(Job& job, Kind kind, const Variant& variant, int deepest) {
  if (has_routine(kind)) return cut_routine(job, kind, variant);
  const Kernel& kernel = variant.kernel;
  if (is_for_tokens(kind)) return cut_token_step(job, kind, kernel);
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
  const bool by_quads = kind == Kind::kPool || kind == Kind::kDepthwise ||
                        kind == Kind::kResample || kind == Kind::kBytes || kind == Kind::kByteMap;
  const int item_columns = by_rows(kind) ? job.columns : by_quads ? 4 : 1;
  job.column_tiles = make_divisor(divide_up(job.columns, item_columns));
  job.lanes =
      kernel.chained && kind == Kind::kPool && is_wide_pool(job) ? kPoolLanes : kernel.lanes;
  std::int64_t rows = job.rows;
  if (kernel.strips) {
    const int apart = job.window.dilation_x;
    job.splits = make_divisor(apart);
    job.row_tiles =
        make_divisor(apart * divide_up(job.window.output_width.value, kStripPixels * apart));
    rows = rows / job.window.output_width.value * job.row_tiles.value;
  } else if (kind == Kind::kBytes) {
    job.row_tiles = make_divisor(divide_up(job.rows, kStripPixels));
    rows = std::int64_t{job.batches} * job.row_tiles.value;
  }
  return static_cast<int>(divide_up(rows * job.column_tiles.value, kernel.threads / job.lanes));
}

Variants variants(const Batch& batch, bool half, const Limits& limits, const Tile* wanted,
                  const BuiltKernels* built) {
  const Step& first = batch[0];
  Kernel kernel{.kind = first.kind, .half = half && !first.bytes, .bytes = first.bytes};
  if (is_product(first) || is_window(first) || first.kind == Kind::kWinogradOut) {
    kernel.general = limits.emulated;
    for (const Step& step : batch)
      kernel.widen_to({.general = step.is_general() && !step.is_gated(), .gated = step.is_gated()});
  }
  const Catalogue& catalogue = *limits.catalogue;
  const bool has_byte_tiles = first.bytes || first.kind == Kind::kByteMap;
  const std::span<const Tile> tiles = has_byte_tiles ? catalogue.byte_tiles : catalogue.tiles;
  if (wanted != nullptr) wanted = &tiles[wanted - catalogue.tiles.data()];
  if (wanted != nullptr && is_product(first) && !allows(batch, *wanted)) wanted = nullptr;

  Variants list;
  list.reserve(kSplits.size() * 2);
  if (first.kind == Kind::kAttention || first.kind == Kind::kExcitation) {
    list = first.kind == Kind::kAttention ? attention_variants(batch, half, limits, wanted)
                                          : excitation_variants(batch, half, limits);
  } else if (is_for_tokens(first.kind)) {
    list = token_variants(batch, half, limits);
  } else if (!is_product(first)) {
    add_plain_variants(batch, kernel, limits, built, list);
  }
  std::ranges::copy(token_chain_variants(batch, half, limits), std::back_inserter(list));
  std::erase_if(list, [&](Variant& variant) { return !admit(variant.kernel, built); });
  kernel.bytes = has_byte_tiles;
  kernel.half = half && !has_byte_tiles;
  for (const Tile& tile : tiles) {
    if ((wanted != nullptr && wanted != &tile) || !has_tile(built, tile)) continue;
    if (tile.warpgroups && !limits.warpgroups) continue;
    kernel.chained = false;
    if (is_product(first) && allows(batch, tile))
      add_tile_variants(batch, kernel, tile, limits, built, list);
    kernel.chained = (tile.places > 0 || wanted != nullptr) && can_chain(batch, tile, half, limits);
    if (kernel.chained) add_tile_variants(batch, kernel, tile, limits, built, list);
  }
  std::erase_if(list, [&](const Variant& variant) {
    return variant.kernel.threads > limits.max_threads ||
           variant.kernel.local_bytes() > limits.local_bytes;
  });
  estimate_for_board(list, batch, limits);
  // An emulated device keeps to the order of the table, and so to one kernel.
  if (!limits.emulated || !is_product(first)) {
    std::ranges::stable_sort(list, {}, &Variant::estimate_ns);
  }
  return list;
}

std::vector<Variant> cheapest_sequence(std::span<const Variants* const> batches,
                                       const Catalogue& costs) {
  struct Path {
    const Tile* open = nullptr;  ///< The tile of the chain that it ends with, if any.
    double ns = 0;
    std::size_t before = 0;
    const Variant* last = nullptr;
  };
  // After each batch, the best path for each chain that is still open, and for none.
  std::vector<Path> paths(1);
  paths.reserve(2 * batches.size());
  std::size_t begin = 0;
  for (const Variants* batch : batches) {
    const std::size_t end = paths.size();
    for (const Variant& variant : *batch) {
      const Tile* chain = variant.kernel.chain();
      for (std::size_t i = begin; i < end; ++i) {
        const double start = chain == nullptr         ? costs.cold_start_ns
                             : chain == paths[i].open ? 0
                                                      : costs.chain_start_ns;
        const Path longer{chain, paths[i].ns + start + variant.estimate_ns, i, &variant};
        // They stay in the catalogue's order, which settles ties.
        const auto best =
            std::ranges::lower_bound(paths.begin() + end, paths.end(), chain, {}, &Path::open);
        if (best == paths.end() || best->open != chain) {
          paths.insert(best, longer);
        } else if (longer.ns < best->ns) {
          *best = longer;
        }
      }
    }
    begin = end;
  }
  const Path* path = &*std::ranges::min_element(paths.begin() + begin, paths.end(), {}, &Path::ns);
  std::vector<Variant> chosen(batches.size());
  for (std::size_t i = batches.size(); i-- > 0; path = &paths[path->before])
    chosen[i] = *path->last;
  return chosen;
}

}  // namespace tandem::gpu
