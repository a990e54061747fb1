#include "gpu/routines.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "gpu/tokens.hpp"

namespace tandem::gpu {
namespace {

constexpr int kWarp = 32;
constexpr int kBlockQuads = 4;  ///< As in blocks.kernel.
constexpr int kAttentionThreads = 128;
constexpr int kWarpgroupRows =
    64;  ///< Queries and keys, as in attention_warpgroups.cl; keys in attention_shared.glsl.
/// In numbers. Wider heads are taken in parts.
constexpr int kWidestHead = 128;
/// Wider heads would cost a chain's products their registers.
constexpr int kWidestChainedHead = 64;

// The model's figures, in nanoseconds on one compute unit of an H200.
constexpr double kChainedGroupNs = 1000;  // To start and to end a work-group.
constexpr double kLoadNs = 450;           // For a work-item to get one block.
constexpr double kWalkedBytesPerNs = 13;

/// For a work-group of attention with heads of 64 numbers: to start and end it, and for each turn
/// of its keys, when the unit is busy; and a turn when it has the unit to itself.
struct AttentionCosts {
  double fixed, turn, latency;
};

AttentionCosts costs_of(const Kernel& kernel) {
  const double queries = kernel.queries;
  if (kernel.chained) return {3000, 880, 800};
  if (kernel.warpgroups) return {1500, 330, 600};
  if (kernel.shares_keys) return {2000, 150 + 250 * queries, 300 + 100 * queries};
  if (kernel.engine == Engine::kMatrix)
    return {450 + 520 * queries, 210 + 215 * queries, 200 + 275 * queries};
  return {300 + 235 * queries, 1000 + 130 * queries * queries, 1000 + 450 * queries};
}

int power_of_two_for(std::int64_t count) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

bool is_aligned(const Job& job, int role) { return (job.aligned >> role & 1) != 0; }

int cut_map(Job& job, const Kernel& kernel) {
  const bool by_blocks = kernel.strips || (kernel.chained && suits_blocks(job));
  job.column_tiles = make_divisor(divide_up(job.columns, by_blocks ? 4 * kBlockQuads : 4));
  return static_cast<int>(
      divide_up(std::int64_t{job.rows} * job.column_tiles.value, kernel.threads));
}

int cut_rows(Job& job, const Kernel& kernel) {
  const bool by_columns = job.routine == kColumnRoutine;
  const int held = by_columns ? kBlockQuads : is_aligned(job, kSource) ? 4 * kBlockQuads : 4;
  // By columns, four neighbouring quads are the least that memory gives at full speed.
  const int most = by_columns ? kernel.threads / 4 : kernel.threads;
  const bool shares = kernel.chained || kernel.lanes > 1;
  job.lanes = shares ? std::min(power_of_two_for(divide_up(job.columns, held)), most) : 1;
  // Many rows keep the device busy without being shared.
  while (by_columns && job.lanes > 1 && std::int64_t{job.rows} * job.lanes > 1 << 17)
    job.lanes /= 2;
  job.column_tiles = make_divisor(job.lanes);
  job.row_tiles = make_divisor(kernel.threads / job.lanes);
  if (kernel.chained && job.operation >= kNormalise) job.routine = kHeldRowRoutine;
  return static_cast<int>(divide_up(job.rows, job.row_tiles.value));
}

/// Work-items that share a row of a staged tile, as in attention_staged.kernel.
int staged_across(const Kernel& kernel) { return kernel.head == 32 ? 8 : 16; }

int cut_attention(Job& job, const Variant& variant) {
  const Kernel& kernel = variant.kernel;
  std::int64_t items = 1;  // For each tile.
  int tile_rows = 1;
  job.column_tiles = make_divisor(divide_up(job.columns, kernel.head));
  if (kernel.warpgroups || kernel.shares_keys) {
    tile_rows = kernel.threads / 4 * kernel.queries;
    items = kernel.threads;
  } else if (kernel.engine == Engine::kStaged) {
    tile_rows = kernel.threads / staged_across(kernel) * kernel.queries;
    items = kernel.threads;
  } else if (kernel.engine == Engine::kMatrix) {
    job.lanes = variant.splits;
    tile_rows = 8 * kernel.queries;
    items = std::int64_t{kWarp} * job.lanes;
  }
  job.row_tiles = make_divisor(divide_up(job.rows, tile_rows));
  items *= job.column_tiles.value;
  return static_cast<int>(divide_up(items * job.batches * job.row_tiles.value, kernel.threads));
}

/// The narrowest kernel for the batch's heads.
int head_for(const Batch& batch) {
  int widest = 32;
  for (const Step& step : batch)
    widest = std::max({widest, step.job.channels.value, step.job.columns});
  return power_of_two_for(widest);
}

/// A smooth maximum of the busiest unit's time and the longest work-group's.
double estimate_attention(const Batch& batch, const Variant& variant, const Limits& limits) {
  const Kernel& kernel = variant.kernel;
  const AttentionCosts costs = costs_of(kernel);
  const double width = (kernel.strips ? head_for(batch) : kernel.head) / 64.0;
  double busiest = 0;
  double longest = 0;
  for (const Step& step : batch) {
    Job job = step.job;
    const double rounds = divide_up(cut_attention(job, variant), limits.compute_units);
    const int keys = kernel.warpgroups || kernel.shares_keys ? kWarpgroupRows
                     : kernel.engine == Engine::kStaged      ? 4 * staged_across(kernel)
                                                        : (kernel.chained ? 16 : 32) * job.lanes;
    const double turns = divide_up(job.depth, keys);
    // In a chain, most of the fixed cost is the same for any width.
    busiest += rounds * (costs.fixed * (kernel.chained ? 1 : width) + turns * costs.turn * width);
    longest = std::max(longest, (turns + 0.5) * costs.latency * std::max(width, 0.7));
  }
  return smooth_maximum(busiest, longest);
}

double estimate_chained_walk(const Batch& batch, const Variant& variant, const Limits& limits) {
  double groups = 0;
  double bytes = 0;
  double loads = 1;
  for (const Step& step : batch) {
    Job job = step.job;
    groups += cut_routine(job, step.kind, variant);
    const int width = job.routine == kColumnRoutine ? 1 : 4;
    const double elements = static_cast<double>(job.rows) * job.columns * 4 / width;
    bytes += elements * (variant.kernel.half ? 2 : 4) * (job.routine == kColumnRoutine ? 1 : 2);
    const auto blocks =
        step.kind == Kind::kMap ? 1 : divide_up(job.columns, kBlockQuads * width * job.lanes);
    loads = std::max(loads, static_cast<double>(blocks + 1));
  }
  const double rounds = std::ceil(groups / limits.compute_units);
  return std::max(rounds * (kChainedGroupNs + loads * kLoadNs) - kChainedGroupNs,
                  bytes / kWalkedBytesPerNs / limits.compute_units);
}

double estimate_excitation(const Batch& batch, const Variant& variant, const Limits& limits) {
  // Alone, it has few registers, and several work-groups share a unit.
  const Kernel& kernel = variant.kernel;
  const int at_once = kernel.chained ? 1 : 768 / kernel.threads;
  double groups = 0;
  double loads = 0;
  for (const Step& step : batch) {
    Job job = step.job;
    groups += cut_routine(job, step.kind, variant);
    loads = std::max(loads, job.steps_per_split * int{kSliceChannels} / 16.0 / kernel.threads);
  }
  return std::ceil(groups / at_once / limits.compute_units) *
         (kChainedGroupNs + (loads + 1) * kLoadNs);
}

void add_warp_variants(const Batch& batch, const Kernel& kernel, double start_ns,
                       const Limits& limits, Variants& list) {
  for (int slices = 1; slices <= (kernel.queries == 2 ? kernel.threads / kWarp : 1); slices *= 2) {
    Variant variant{kernel, slices};
    variant.estimate_ns = start_ns + estimate_attention(batch, variant, limits);
    list.push_back(variant);
  }
}

}  // namespace

bool suits_blocks(const Job& map) {
  const std::int64_t quads = divide_up(map.columns, 4);
  // A block shares the cost of reading the links. But a small tensor with few of those is done
  // sooner by more work-items, and unaligned quads load one after another.
  const bool is_large = quads >= 8 && (quads * map.rows >= 16384 || map.depth > 4);
  return (is_large && is_aligned(map, kSource) && is_aligned(map, kTarget)) || quads >= 1 << 22;
}

int cut_routine(Job& job, Kind kind, const Variant& variant) {
  if (kind == Kind::kMap) return cut_map(job, variant.kernel);
  // Its first step has a result for each work-group, so lowering has cut it.
  if (kind == Kind::kExcitation) return job.batches * job.row_tiles.value * job.column_tiles.value;
  return kind == Kind::kRows ? cut_rows(job, variant.kernel) : cut_attention(job, variant);
}

std::size_t routine_bytes(const Kernel& kernel) {
  int quads = 0;
  if (kernel.warpgroups) {
    // The queries, and three stages of keys and values.
    quads = 7 * kWarpgroupRows * kernel.head / 8;
  } else if (kernel.shares_keys) {
    // Two stages of keys and values.
    quads = 4 * kWarpgroupRows * (kernel.head / 8 + 1);
  } else if (kernel.engine == Engine::kMatrix && kernel.queries == 2) {
    quads = (kernel.head / 8 + 1) * kernel.threads;
  } else if (kernel.engine == Engine::kStaged) {
    const int across = staged_across(kernel);
    const int rows = kernel.threads / across * kernel.queries;
    quads = (rows + 4 * across) * (kernel.head / 4 + 1) + rows * (across + 1) + kernel.threads;
  }
  if (kernel.kind == Kind::kExcitation || kernel.with_excitation)
    quads = std::max(quads, kernel.threads + kMostHiddenUnits);
  return std::size_t{16} * quads;
}

void choose_chained_routines(const Steps& steps, Limits& limits) {
  // Routines slow a chain's products a little, so it holds them only if they are short enough to
  // gain from that. These are for each compute unit: a walk's elements, and attention's scores.
  constexpr double kSmallWalk = 4096;
  constexpr double kSmallAttention = 8192;
  double walks = 0;
  double elements = 0;
  double most_scores = 0;
  int head = 0;
  limits.chains_excitation = false;
  limits.chains_tokens = limits.chains && std::ranges::any_of(steps.list, starts_token_chain);
  for (const Step& step : steps.list) {
    const Job& job = step.job;
    // The copies at the partition's edges do not count.
    const auto is_inside = [&](int role) {
      return steps.storages[step.storages[role]].space == kArena;
    };
    if (step.kind == Kind::kAttention) {
      head = std::max(head, head_for({step}));
      most_scores = std::max(most_scores, 1.0 * job.batches * round_up(job.rows, 16) * job.depth);
    } else if (step.kind == Kind::kExcitation) {
      const int groups = job.batches * job.row_tiles.value * job.column_tiles.value;
      limits.chains_excitation |= groups <= std::max(limits.compute_units, 16);
    } else if (has_routine(step.kind) && is_inside(kSource) && is_inside(kTarget)) {
      ++walks;
      elements += (job.routine == kColumnRoutine ? 4.0 : 1.0) * job.rows * job.columns;
    }
  }
  limits.chains_rows = walks > 0 && elements <= walks * kSmallWalk * limits.compute_units;
  const bool attends = steps.half() && limits.matrix_units && limits.chains_attention &&
                       head <= kWidestChainedHead &&
                       most_scores <= kSmallAttention * limits.compute_units;
  limits.chained_head = attends ? head : 0;
}

bool can_chain_routine(const Batch& batch, const Limits& limits) {
  if (!std::ranges::all_of(batch, &Step::fits_a_chain)) return false;
  if (std::ranges::any_of(batch, &Step::quantises)) return false;
  if (batch[0].kind == Kind::kExcitation) return limits.chains_excitation;
  return batch[0].kind == Kind::kAttention ? head_for(batch) <= limits.chained_head
                                           : limits.chains_rows;
}

void add_chained_routines(const Batch& batch, const Kernel& kernel, const Limits& limits,
                          Variants& list) {
  const double level_ns = limits.catalogue->level_ns;
  if (batch[0].kind == Kind::kAttention)
    return add_warp_variants(batch, kernel, level_ns, limits, list);
  Variant variant{kernel};
  variant.estimate_ns = level_ns + (batch[0].kind == Kind::kExcitation
                                        ? estimate_excitation(batch, variant, limits)
                                        : estimate_chained_walk(batch, variant, limits));
  list.push_back(variant);
}

Variants excitation_variants(const Batch& batch, bool half, const Limits& limits) {
  Variants list;
  for (const int threads : {256, 128, 64}) {
    Variant& variant = list.emplace_back(
        Variant{{.kind = Kind::kExcitation, .threads = threads, .lanes = threads, .half = half}});
    variant.estimate_ns = limits.catalogue->launch_ns + estimate_excitation(batch, variant, limits);
    // A small gain is not worth a second kernel, nor any that the model is unsure of.
    variant.estimate_ns *= 1 + (limits.matrix_units ? 0.1 : 1) * (256.0 / threads - 1);
  }
  return list;
}

Variants attention_variants(const Batch& batch, bool half, const Limits& limits,
                            const Tile* wanted) {
  const int head = head_for(batch);
  const double launch_ns = limits.catalogue->launch_ns;
  Kernel kernel{.kind = Kind::kAttention,
                .threads = kAttentionThreads,
                .half = half,
                .quantises = std::ranges::any_of(batch, &Step::quantises),
                .strips = head > kWidestHead,
                .head = std::min(head, kWidestHead),
                .engine = Engine::kMatrix};
  Variants list;
  const bool has_warps = half && limits.matrix_units && limits.warps;
  for (kernel.queries = 2; has_warps && kernel.queries <= 4 && kernel.queries * kernel.head <= 256;
       kernel.queries *= 2)
    add_warp_variants(batch, kernel, launch_ns, limits, list);
  const auto add = [&](const Kernel& form) {
    list.push_back({form, 1, launch_ns + estimate_attention(batch, {form}, limits)});
  };
  const auto has_chunks = [](const Step& step) { return step.job.aligned != 0; };
  const bool may_stage =
      has_warps && head <= kWarpgroupRows && std::ranges::all_of(batch, has_chunks);
  for (kernel.queries = 2; may_stage && limits.shares_keys && kernel.queries <= 4;
       kernel.queries *= 2) {
    Kernel form = kernel;
    form.shares_keys = true;
    add(form);
  }
  if (may_stage && limits.warpgroups) {
    Kernel form = kernel;
    form.head = kWarpgroupRows;
    form.queries = 2;
    form.warpgroups = true;
    add(form);
  }
  kernel.engine = Engine::kStaged;
  for (const int queries : {1, 2, 4}) {
    kernel.queries = queries;
    add(kernel);
  }
  // The direct kernel is the slowest on a GPU, and the quickest to build.
  double ns = 0;
  for (const Step& step : batch) {
    const Job& job = step.job;
    ns +=
        0.05 * job.batches * job.rows * job.depth * head / limits.compute_units + 100.0 * job.depth;
  }
  kernel.engine = Engine::kDirect;
  kernel.strips = false;
  // These have too few registers for more sums.
  kernel.head = limits.family == Family::kMali || limits.family == Family::kVideoCore ? 16 : 32;
  kernel.queries = 1;
  for (const int threads : {64, 16, 1}) {
    kernel.threads = threads;
    list.push_back({kernel, 1, (launch_ns + ns) * 128 / threads});
  }
  for (Variant& variant : list) {
    const Engine engine = variant.kernel.engine;
    const bool is_favoured =
        wanted != nullptr ? engine == wanted->engine : limits.emulated && engine == Engine::kDirect;
    if (is_favoured) variant.estimate_ns *= 1e-6;
  }
  return list;
}

}  // namespace tandem::gpu
