// The sample of the kernel for weights by blocks, and its answer.
#include <cmath>

#include "gpu/check/host_answer.hpp"

namespace tandem::gpu {
namespace {

constexpr std::int64_t kSampleBlock = 24;

/// For `rows` of weights, each of so many blocks.
Step block_sample(Sample& sample, std::int64_t rows, std::int64_t blocks, bool has_bytes,
                  const View& target) {
  Step step(Kind::kBlocks);
  Job& job = step.job;
  job.rows = static_cast<int>(target.dims[0]);
  job.columns = static_cast<int>(target.dims[1]);
  job.types[kWeights] = has_bytes ? kUint8 : kInt32;
  job.splits = make_divisor(kSampleBlock / 8);
  const auto bind_table = [&](int role, std::int64_t words, Interval values, int type) {
    const View table = sample.tensor(kConstants, {divide_up(rows, 4), 4 * words}, values, type);
    sample.steps.bind(step, role, table, 4 * words);
  };
  const double largest_scale = has_bytes ? 0.001 : 0.02;
  bind_table(kWeights, blocks * kSampleBlock / (has_bytes ? 4 : 8), {-0x1p31, 0x1p31}, kInt32);
  bind_table(kScales, blocks, {-largest_scale, largest_scale}, kFloat);
  if (blocks % 2 != 0) bind_table(kTapBias, blocks, {5, 11}, kFloat);
  sample.steps.bind(step, kTarget, target, job.columns);
  return step;
}

}  // namespace

void add_block_steps(Sample& sample) {
  const Kernel& kernel = sample.kernel;
  if (kernel.kind != Kind::kBlocks) return;
  const auto multiply = [&](std::int64_t rows, std::int64_t blocks, std::int64_t columns,
                            bool has_bytes, Activation activation, int prologue = kCopy) {
    const int space = has_bytes ? kWideArena : kArena;
    Step step = block_sample(sample, columns, blocks, has_bytes,
                             sample.tensor(has_bytes ? kOutput : kArena, {rows, columns}));
    step.job.depth = static_cast<int>(blocks * kSampleBlock - 8);
    step.job.activation = activation;
    sample.steps.bind(step, kSource, sample.tensor(space, {rows, step.job.depth}), step.job.depth);
    if (prologue != kCopy && !kernel.strips) {
      const bool is_constant = prologue == kNormaliseSquares;
      step.job.operation = prologue;
      step.job.gamma = 0.125F;
      sample.steps.bind(step, kTaps,
                        sample.tensor(is_constant ? kConstants : space, {rows, step.job.depth}),
                        is_constant ? 0 : step.job.depth);
    }
    if (rows > 1) {
      sample.steps.bind(step, kBias, sample.tensor(kConstants, {round_up(columns, 4)}), 1);
      sample.steps.bind(step, kAddend, sample.tensor(space, {rows, columns}), columns);
    }
    sample.add(step);
  };
  multiply(1, 3 * kernel.lanes / 2 + 4, 6, false, kIdentity, kNormaliseSquares);
  multiply(2, 4, 5, false, kIdentity, kMultiply);
  multiply(kernel.strips ? 11 : 2, 3, kernel.lanes > 1 ? 8 : 4 * kernel.threads, false, kIdentity);
  multiply(3, 2, 7, true, {static_cast<int>(common::Function::kSwish)}, kNormaliseSquares);
  multiply(1, 5, 4, true, {kClamp, -0.5F, 1});
  if (kernel.lanes > 1 || kernel.strips) return;
  for (const bool has_bytes : {false, true}) {
    Step step =
        block_sample(sample, 7, has_bytes ? 2 : 3, has_bytes, sample.tensor(kArena, {9, 45}));
    step.job.operation = kLookUp;
    step.job.filled_columns = 7;
    sample.steps.bind(step, kTaps, sample.tensor(kArena, {9}, {0, 6.9}, kInt32), 1);
    sample.add(step);
  }
}

std::vector<Result> block_answer(const Step& step, const Steps& steps, const Spaces& memory) {
  const Job& job = step.job;
  const auto load = [&](int role, std::int64_t row, std::int64_t column) {
    const Operand& operand = job.operands[role];
    return !step.has(role) ? 0
                           : read_element(memory, steps.storages[step.storages[role]],
                                          operand.offset + row * operand.pitch + column);
  };
  const int bits = job.types[kWeights] == kUint8 ? 8 : 4;
  const auto weight = [&](int row, int k) {
    const auto entry = [&](int role, int i) { return load(role, row / 4, 4 * i + row % 4); };
    const auto word = static_cast<std::int64_t>(entry(kWeights, k * bits / 32));
    const auto number = static_cast<double>(word >> k * bits % 32 & ((1 << bits) - 1));
    const int block = k / 8 / job.splits.value;
    const double zero = step.has(kTapBias) ? entry(kTapBias, block) : 1 << (bits - 1);
    return (number - zero) * entry(kScales, block);
  };
  const common::Activation activation{static_cast<common::Function>(job.activation.kind),
                                      job.activation.alpha, job.activation.beta};
  const Operand& target = job.operands[kTarget];
  std::vector<Result> results;
  for (int row = 0; row < job.rows; ++row) {
    std::vector<double> terms(job.depth);
    double mean_square = job.gamma;
    for (int k = 0; k < job.depth; ++k)
      mean_square += std::pow(load(kSource, row, k), 2) / job.depth;
    const double root = job.operation == kNormaliseSquares ? std::sqrt(mean_square) : 1;
    for (int k = 0; k < job.depth; ++k)
      terms[k] = load(kSource, row, k) / root * (step.has(kTaps) ? load(kTaps, row, k) : 1);
    for (int column = 0; column < job.columns; ++column) {
      double y = load(kBias, 0, column) + load(kAddend, row, column);
      if (job.operation == kLookUp) y = weight(static_cast<int>(load(kTaps, row, 0)), column);
      for (int k = 0; k < job.depth; ++k) y += terms[k] * weight(column, k);
      results.push_back({target.offset + row * target.pitch + column, activation(y)});
    }
  }
  return results;
}

}  // namespace tandem::gpu
