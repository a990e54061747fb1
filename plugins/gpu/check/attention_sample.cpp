// The sample of the attention kernels, and its answer.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "gpu/check/host_answer.hpp"
#include "gpu/check/sample.hpp"

namespace tandem::gpu {
namespace {

struct AttentionSizes {
  std::int64_t queries, keys, key_size, value_size;
};

/// Two heads that share their keys, each a part of longer rows.
Step attention_step(Sample& sample, const AttentionSizes& sizes, int mask_space, int target_space) {
  const auto heads = [&](int space, std::int64_t count, std::int64_t rows, std::int64_t size) {
    const View all = sample.tensor(space, {rows, count, size}, {-1.5, 1.5}).permuted({1, 0, 2});
    return all.broadcast({2, rows, size});
  };
  std::vector<RoleView> operands{{kSource, heads(kArena, 2, sizes.queries, sizes.key_size)},
                                 {kWeights, heads(kArena, 1, sizes.keys, sizes.key_size)},
                                 {kAddend, heads(kArena, 1, sizes.keys, sizes.value_size)}};
  if (mask_space != kAbsent)
    operands.push_back({kFourth, heads(mask_space, 2, sizes.queries, round_up(sizes.keys, 4))});
  operands.push_back({kTarget, heads(target_space, 2, sizes.queries, sizes.value_size)});
  Step step = sample.steps.attention(operands);
  step.job.lookahead = static_cast<int>(sizes.keys);
  step.job.alpha = 0.5F;
  return step;
}

}  // namespace

void add_attention_steps(Sample& sample) {
  const Kernel& kernel = sample.kernel;
  if (kernel.head == 0) return;
  const std::int64_t head = kernel.head;
  const std::int64_t widest = kernel.engine == Engine::kDirect || kernel.strips ? head + 8 : head;
  const bool has_ring = kernel.warpgroups || kernel.shares_keys;
  const bool has_slices = kernel.engine == Engine::kMatrix && kernel.queries == 2 && !has_ring;
  if (!sample.levels.back().batch.empty()) sample.next_level();
  sample.levels.back().splits = 1;
  sample.add(attention_step(sample, {37, 71, widest, widest}, kConstants, kArena));
  // A kernel with a ring of stages takes only whole chunks, and is to go round it.
  const AttentionSizes sizes = has_ring ? AttentionSizes{32 * kernel.queries + 3, 270, 16, 24}
                                        : AttentionSizes{67, 70, 12, 20};
  Step causal = attention_step(sample, sizes, kAbsent, kOutput);
  causal.job.lookahead = static_cast<int>(sizes.keys - sizes.queries);
  if (!kernel.chained) causal.job.beta = 1.5F;
  sample.add(causal);
  if (kernel.quantises) {
    Step step = attention_step(sample, {21, 40, 16, 16}, kAbsent, kArena);
    const View bytes = sample.tensor(kArena, {21, 2, 16}, {}, kUint8);
    step.storages[kTarget] = static_cast<int>(bytes.place.buffer);
    step.job.operands[kTarget].offset = static_cast<int>(bytes.place.offset);
    step.quantise(kUint8, 0.05F, 120);
    sample.add(step);
  }
  if (!has_slices) return;
  sample.next_level(2);
  sample.add(attention_step(sample, {19, 75, head - 4, head - 4}, kWideArena, kWideArena));
  sample.next_level(kernel.threads / 32);
  sample.add(attention_step(sample, {5, 70, 8, head}, kAbsent, kArena));
}

std::vector<Result> attention_answer(const Step& step, const Steps& steps, const Spaces& memory) {
  const Job& job = step.job;
  std::vector<Result> results;
  for (int head = 0; head < job.batches; ++head) {
    const auto starts = row_starts(job, head);
    const auto rows_of = [&](int role, int rows, int columns) {
      std::vector<double> elements(static_cast<std::size_t>(rows) * columns);
      for (int i = 0; step.has(role) && i < rows * columns; ++i) {
        elements[i] =
            read_element(memory, steps.storages[step.storages[role]],
                         starts[role] + i / columns * job.operands[role].pitch + i % columns);
      }
      return elements;
    };
    const int size = job.channels.value;
    const std::vector<double> queries = rows_of(kSource, job.rows, size);
    const std::vector<double> keys = rows_of(kWeights, job.depth, size);
    const std::vector<double> values = rows_of(kAddend, job.depth, job.columns);
    const std::vector<double> mask = rows_of(kFourth, job.rows, job.depth);
    for (int query = 0; query < job.rows; ++query) {
      std::vector<double> sums(job.columns);
      double total = 0;
      for (int key = 0; key < std::min(job.depth, query + job.lookahead + 1); ++key) {
        const auto first = queries.begin() + query * size;
        double score = job.alpha * std::inner_product(first, first + size, &keys[key * size], 0.0);
        if (job.beta != 0) score = job.beta * std::tanh(score / job.beta);
        const double weight = std::exp(score + mask[query * job.depth + key]);
        total += weight;
        for (int i = 0; i < job.columns; ++i) sums[i] += weight * values[key * job.columns + i];
      }
      for (int i = 0; i < job.columns; ++i)
        results.push_back(
            {starts[kTarget] + query * job.operands[kTarget].pitch + i, sums[i] / total});
    }
  }
  return results;
}

}  // namespace tandem::gpu
