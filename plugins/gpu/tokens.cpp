#include "gpu/tokens.hpp"

#include <algorithm>
#include <bit>

#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

/// The least that can hold a row to normalise.
constexpr int kTokenChainThreads = kLongestHeldRow / 16;

int lanes_for(std::int64_t count) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

bool gathers_blocks(const Step& step) {
  return step.kind == Kind::kBlocks && step.job.operation == kLookUp;
}

bool has_strips(const Step& step) {
  return step.kind == Kind::kBlocks && !gathers_blocks(step) && step.job.rows >= kBlockStripRows;
}

}  // namespace

int cut_token_step(Job& job, Kind kind, const Kernel& kernel) {
  if (kind == Kind::kCache) {
    job.lanes = lanes_for(std::max(job.channels.value, job.columns) / 4);
    job.column_tiles = make_divisor(job.lanes);
    job.row_tiles = make_divisor(job.rows);
    job.steps_per_split = 4 * kernel.threads / job.lanes;
    return job.batches * job.rows * job.splits.value;
  }
  // So many that one turn takes all the words, if the work-group has as many.
  const int words = job.depth / (job.types[kWeights] == kUint8 ? 4 : 8);
  job.lanes = std::min(lanes_for(divide_up(words, kHeldBlockWords)), kernel.lanes);
  job.row_tiles = make_divisor(job.lanes);
  job.column_tiles = make_divisor(divide_up(job.columns, 4));
  const std::int64_t strips = divide_up(job.rows, kernel.strips ? kBlockStripRows : 1);
  return static_cast<int>(divide_up(strips * job.column_tiles.value, kernel.threads / job.lanes));
}

/// Few rows are bound by memory, and are spread over as many work-items as can read at once. With
/// more, a work-item unpacks each weight once for a strip of them.
Variants token_variants(const Batch& batch, bool half, const Limits& limits) {
  Kernel kernel{.kind = batch[0].kind, .half = half};
  kernel.strips = std::ranges::all_of(batch, has_strips);
  const bool may_share = !kernel.strips && std::ranges::none_of(batch, gathers_blocks);
  Variants list;
  // These only put the variants in order.
  double ns = limits.catalogue->launch_ns;
  for (const int threads : {128, 64, 256, 16, 1}) {
    kernel.threads = threads;
    const auto add = [&](int lanes, double bonus) {
      list.push_back({kernel, 1, ++ns - bonus});
      list.back().kernel.lanes = lanes;
    };
    if (kernel.kind == Kind::kBlocks) add(1, threads == 64 ? 5 : 0);
    if (may_share && threads >= kLeastCacheThreads)
      add(threads, limits.fast_local_memory ? 20 : -20);
  }
  return list;
}

bool starts_token_chain(const Step& step) {
  return is_for_tokens(step.kind) && !gathers_blocks(step) && !has_strips(step);
}

Variants token_chain_variants(const Batch& batch, bool half, const Limits& limits) {
  const auto fits = [](const Step& step) {
    return step.fits_a_chain && !step.quantises() &&
           (starts_token_chain(step) || step.kind == Kind::kMap || step.kind == Kind::kRows);
  };
  if (!limits.chains_tokens || !std::ranges::all_of(batch, fits)) return {};
  const Kernel kernel{.kind = Kind::kBlocks,
                      .threads = kTokenChainThreads,
                      .lanes = kTokenChainThreads,
                      .half = half,
                      .chained = true,
                      .with_rows = true};
  if (is_for_tokens(batch[0].kind)) return {{kernel, 1, limits.catalogue->level_ns}};
  Variants list;
  add_chained_routines(batch, kernel, limits, list);
  return list;
}

}  // namespace tandem::gpu
