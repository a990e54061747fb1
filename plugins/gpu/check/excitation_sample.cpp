// The sample of the kernel for squeeze-and-excite, and its answer.
#include <algorithm>
#include <bit>

#include "gpu/check/host_answer.hpp"
#include "gpu/check/sample.hpp"

namespace tandem::gpu {
namespace {

struct ExcitationSizes {
  int pixels, run, channels, units;
};

/// For two images, with shares that are made up.
Step excitation_step(Sample& sample, int operation, const ExcitationSizes& sizes, int space) {
  const auto [pixels, run, channels, units] = sizes;
  Step step(Kind::kExcitation);
  Job& job = step.job;
  job.operation = operation;
  job.batches = 2;
  job.rows = pixels;
  job.columns = channels;
  job.depth = units;
  job.steps_per_split = run;
  job.row_tiles = make_divisor(divide_up(pixels, run));
  job.column_tiles = make_divisor(divide_up(channels, kSliceChannels));
  job.splits = make_divisor(job.row_tiles.value * job.column_tiles.value);
  const std::int64_t pitch = round_up(units, 4);
  job.lanes = static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(pitch / 4)));
  const auto bind = [&](int role, const View& view) {
    sample.steps.bind(step, role, view, view.strides[1], view.strides[0]);
  };
  bind(kSource, sample.tensor(space, {2, pixels, channels + 4}));
  const bool squeezes = operation == kSqueeze;
  bind(squeezes ? kTarget : kAddend, sample.tensor(kWideArena, {2, job.splits.value, pitch}));
  const Dims weights = squeezes ? Dims{1, channels, pitch} : Dims{1, units, channels};
  bind(kWeights, sample.weights(kConstants, weights, {-0.2, 0.2}));
  job.gamma = squeezes ? 0.125F : 1;
  job.tap_activation = kIdentity;
  if (squeezes) return step;
  bind(kTarget, sample.tensor(space == kArena ? kArena : kOutput, {2, pixels, channels}));
  sample.steps.bind(step, kTapBias, sample.tensor(kConstants, {pitch}), 1);
  sample.steps.bind(step, kBias, sample.tensor(kConstants, {channels}), 1);
  job.alpha = -0.25F;
  job.beta = 2;
  return step;
}

}  // namespace

void add_excitation_steps(Sample& sample) {
  using common::Function;
  if (sample.kernel.kind != Kind::kExcitation && !sample.kernel.with_excitation) return;
  if (!sample.levels.back().batch.empty()) sample.next_level();
  const auto add_both = [&](const ExcitationSizes& sizes, int space, Function hidden,
                            Function gate) {
    sample.add(excitation_step(sample, kSqueeze, sizes, space));
    Step step = excitation_step(sample, kExcite, sizes, space);
    step.job.tap_activation = {static_cast<int>(hidden), 0, 6};
    step.job.activation = {static_cast<int>(gate), 0.25F, 0.5F};
    sample.add(step);
  };
  add_both({150, 140, 40, 6}, kArena, Function::kSwish, Function::kSigmoid);
  add_both({9, 2, 68, 250}, kWideArena, Function::kClamp, Function::kHardSigmoid);
}

std::vector<Result> excitation_answer(const Step& step, const Steps& steps, const Spaces& memory) {
  const Job& job = step.job;
  const auto at = [&](int role, int image, int row, int column) {
    const Operand& operand = job.operands[role];
    return operand.offset + image * operand.batch_pitch + row * operand.pitch + column;
  };
  const auto cell = [&](int role, int image, int row, int column) {
    return read_element(memory, steps.storages[step.storages[role]], at(role, image, row, column));
  };
  const auto column_sum = [&](int role, int image, int begin, int end, int column) {
    double sum = 0;
    for (int row = begin; row < end; ++row) sum += cell(role, image, row, column);
    return sum;
  };
  std::vector<Result> results;
  const auto squeeze = [&](int image, int share) {
    const int first = share % job.column_tiles.value * kSliceChannels;
    const int pixel = share / job.column_tiles.value * job.steps_per_split;
    const int end = std::min(pixel + job.steps_per_split, job.rows);
    std::vector<double> sums(job.operands[kTarget].pitch);
    for (int channel = first; channel < std::min(first + kSliceChannels, job.columns); ++channel) {
      const double mean = job.gamma * column_sum(kSource, image, pixel, end, channel);
      for (int unit = 0; double& sum : sums) sum += mean * cell(kWeights, 0, channel, unit++);
    }
    for (int unit = 0; const double sum : sums)
      results.push_back({at(kTarget, image, share, unit++), sum});
  };
  const auto excite = [&](int image) {
    std::vector<double> hidden(job.depth);
    for (int unit = 0; unit < job.depth; ++unit) {
      const double sum = column_sum(kAddend, image, 0, job.splits.value, unit);
      hidden[unit] = activate(job.tap_activation, sum + cell(kTapBias, 0, unit, 0));
    }
    for (int channel = 0; channel < job.columns; ++channel) {
      double sum = cell(kBias, 0, channel, 0);
      for (int unit = 0; const double x : hidden) sum += x * cell(kWeights, 0, unit++, channel);
      for (int pixel = 0; pixel < job.rows; ++pixel) {
        const double y = cell(kSource, image, pixel, channel) * activate(job.activation, sum);
        results.push_back(
            {at(kTarget, image, pixel, channel), std::clamp<double>(y, job.alpha, job.beta)});
      }
    }
  };
  for (int image = 0; image < job.batches; ++image) {
    if (job.operation == kExcite) excite(image);
    for (int share = 0; job.operation == kSqueeze && share < job.splits.value; ++share)
      squeeze(image, share);
  }
  return results;
}

}  // namespace tandem::gpu
