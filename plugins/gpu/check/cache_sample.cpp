// The sample of attention to a key-value cache, and its answer.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "gpu/check/host_answer.hpp"
#include "gpu/tokens.hpp"

namespace tandem::gpu {
namespace {

struct CacheSizes {
  std::int64_t queries, cached, key_size, value_size, splits;
};

/// Two heads that share their keys, each a part of longer rows.
void add_cache_sample(Sample& sample, const CacheSizes& sizes, int cache_space, bool has_mask) {
  const auto heads = [&](int space, std::int64_t count, std::int64_t rows, std::int64_t size) {
    const View all = sample.tensor(space, {rows, count, size}, {-1.5, 1.5}).permuted({1, 0, 2});
    return all.broadcast({2, rows, size});
  };
  const auto [queries, cached, key_size, value_size, splits] = sizes;
  std::vector<RoleView> operands{{kSource, heads(kArena, 2, queries, key_size)},
                                 {kWeights, heads(cache_space, 1, cached, key_size)},
                                 {kAddend, heads(cache_space, 1, cached, value_size)},
                                 {kFifth, heads(kArena, 1, queries, key_size)},
                                 {kOffsets, heads(kWideArena, 1, queries, value_size)}};
  if (has_mask) operands.push_back({kFourth, heads(kWideArena, 2, queries, cached + queries)});
  const View target = heads(kArena, 2, queries, value_size);
  const View partial =
      splits > 1 ? sample.tensor(kWideArena, {2, queries, splits * (value_size + 4)}) : target;
  operands.push_back({kTarget, partial});
  Step step = cache_step(sample.steps, operands, splits);
  step.job.alpha = 0.25F;
  if (!has_mask) step.job.lookahead = 0;
  if (!has_mask && !sample.kernel.chained) step.job.beta = 1.5F;
  if (cache_space == kInput) {
    // The table overrules the job.
    const View table = sample.tensor(kArena, {1}, {}, kInt32);
    std::memcpy(&sample.memory[kArena][4 * table.place.offset], &step.job.depth, sizeof(int));
    sample.steps.bind(step, kKept, table, 0);
    step.job.depth = 1;
  }
  const auto add = [&](Step cut) {
    // The answer needs to know which keys each split takes.
    cut_into_groups(cut.job, cut.kind, {sample.kernel}, 1);
    sample.add(cut);
  };
  add(step);
  if (splits == 1) return;
  sample.next_level();
  add(merging_step(sample.steps, partial.split(2, splits), target));
}

}  // namespace

void add_cache_steps(Sample& sample) {
  const Kernel& kernel = sample.kernel;
  if (kernel.kind != Kind::kCache && !(kernel.kind == Kind::kBlocks && kernel.chained)) return;
  if (!sample.levels.back().batch.empty()) sample.next_level();
  add_cache_sample(sample, {2, 9, 12, 136, 1}, kArena, false);
  add_cache_sample(sample, {1, kernel.threads / 2 + 5, 64, 64, 2}, kInput, true);
}

std::vector<Result> cache_answer(const Step& step, const Steps& steps, const Spaces& memory) {
  const Job& job = step.job;
  const auto element = [&](int role, std::int64_t index) {
    return read_element(memory, steps.storages[step.storages[role]], index);
  };
  const int cached =
      step.has(kKept) ? static_cast<int>(element(kKept, job.operands[kKept].offset)) : job.depth;
  const bool merges = job.operation == kAdd;
  std::vector<Result> results;
  for (int index = 0; index < job.batches * job.rows * job.splits.value; ++index) {
    const int split = index % job.splits.value;
    const int query = index / job.splits.value % job.rows;
    const auto starts = row_starts(job, index / job.splits.value / job.rows);
    const auto load = [&](int role, int row, int column) {
      return element(role, starts[role] + row * job.operands[role].pitch + column);
    };
    const auto of_key = [&](int old_role, int new_role, int key, int column) {
      return key < cached ? load(old_role, key, column) : load(new_role, key - cached, column);
    };
    std::vector<std::pair<int, double>> scores;
    for (int key = 0; key < cached + std::min(job.filled_columns, query + job.lookahead + 1);
         ++key) {
      if (key / job.steps_per_split % job.splits.value != split) continue;
      double score = 0;
      for (int i = 0; i < job.channels.value; ++i)
        score += job.alpha * load(kSource, query, i) * of_key(kWeights, kFifth, key, i);
      if (job.beta != 0) score = job.beta * std::tanh(score / job.beta);
      if (step.has(kFourth)) score += load(kFourth, query, key * job.source_strides[0]);
      scores.emplace_back(key, merges ? load(kWeights, key, 0) : score);
    }
    const double largest = std::ranges::max(scores, {}, &std::pair<int, double>::second).second;
    std::vector<double> sums(job.columns);
    double total = 0;
    for (const auto& [key, score] : scores) {
      const double weight = std::exp(score - largest);
      total += weight * (merges ? load(kWeights, key, 1) : 1);
      for (int i = 0; i < job.columns; ++i) sums[i] += weight * of_key(kAddend, kOffsets, key, i);
    }
    if (job.splits.value > 1) sums.insert(sums.end(), {largest, total, 0, 0});
    std::int64_t at =
        starts[kTarget] + query * job.operands[kTarget].pitch + split * std::ssize(sums);
    for (const double sum : sums)
      results.push_back({at++, job.splits.value > 1 ? sum : sum / total});
  }
  return results;
}

}  // namespace tandem::gpu
