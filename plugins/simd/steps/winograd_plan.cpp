#include "simd/steps/winograd_plan.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace tandem::simd {
namespace {

constexpr Transform kOneTap{1, 1, 1, 1, {{1}}, nullptr, nullptr};

/// Rounding error may grow by the square root of this, to about 5e-6.
constexpr double kMaxErrorGain = 900;

std::vector<const Transform*> transforms_for(const Kernels& kernels, const Axis& axis) {
  if (axis.is_trivial()) return {&kOneTap};
  std::vector<const Transform*> found;
  for (const Transform& transform : std::span(kernels.transforms, kernels.transform_count)) {
    if (axis.dilation == 1 && transform.taps == divide_up(axis.taps, axis.stride)) {
      found.push_back(&transform);
    }
  }
  return found;
}

/// Weights come from memory while the arithmetic goes on, though not quite for free.
double overlap_with_weights(const Schedule& schedule, double computing_ns, size_t weights) {
  // More threads get more bandwidth, but far from in proportion.
  const double fetching_ns = schedule.passing_ns(weights) /
                             std::sqrt(static_cast<double>(schedule.threads())) * size_t{100} / 100;
  return std::max(computing_ns, fetching_ns) + 0.25 * std::min(computing_ns, fetching_ns);
}

/// Starting and storing a register tile costs as much as this many steps of its sums.
constexpr size_t kTileOverhead = 6;

void divide_among_threads(const Schedule& schedule, const ConvolutionShape& shape,
                          WinogradPlan& plan) {
  const Kernels& kernels = schedule.kernels();
  const size_t threads = schedule.threads();
  const size_t panel = kernels.panel_vectors * kernels.lanes;
  const size_t panels = shape.groups * divide_up(shape.group_outputs(), panel);
  // A block's transformed tiles should stay in the L2 cache, but it passes over all the weights.
  const size_t kBlockFloats = size_t{128} << 10;
  const size_t least = size_t{3} * kernels.tile_rows;
  const size_t height = std::clamp(kBlockFloats / (plan.points() * (plan.channels + panel)), least,
                                   size_t{8} * kernels.tile_rows);
  plan.tile_blocks = divide_up(plan.tiles, height);
  plan.shared_input = threads > 1 && panels > 1 &&
                      plan.tiles * shape.groups < threads * size_t{3} * kernels.tile_rows;
  const size_t columns = plan.shared_input ? panels : shape.groups;
  const size_t most = divide_up(plan.tiles, kernels.tile_rows);
  while (plan.tile_blocks < most &&
         10 * plan.tile_blocks * columns < 9 * round_up(plan.tile_blocks * columns, threads)) {
    ++plan.tile_blocks;
  }
  if (!plan.shared_input && plan.tile_blocks > threads) {
    plan.tile_blocks = std::min(most, round_up(plan.tile_blocks, threads));
  }

  const size_t items = plan.tile_blocks * columns;
  const double share_of_work =
      static_cast<double>(divide_up(items, threads)) / static_cast<double>(items);
  const size_t points = plan.points() * shape.groups;
  const size_t outputs = round_up(shape.group_outputs(), kernels.lanes);
  const size_t passes = plan.y == &kOneTap || plan.x == &kOneTap ? 3 : 5;
  // Weights that are in a cache still arrive no faster than about one row's worth of arithmetic.
  const size_t rows = plan.tiles + plan.tile_blocks * size_t{1};
  const double multiplying_ns =
      schedule.multiplying_ns(points * rows * (plan.channels + kTileOverhead) * outputs);
  const double transforming_ns = schedule.multiplying_ns(
      points * plan.tiles * (round_up(plan.channels, kernels.lanes) + outputs) * passes *
      size_t{2});
  plan.weight_floats = points * plan.channels * outputs;
  plan.cost_ns = transforming_ns * share_of_work +
                 overlap_with_weights(schedule, multiplying_ns * share_of_work, plan.weight_floats);
}

}  // namespace

double product_cost_ns(const Schedule& schedule, const ConvolutionShape& shape) {
  const size_t columns = shape.groups * round_up(shape.group_outputs(), schedule.kernels().lanes);
  const double multiplying_ns =
      schedule.multiplying_ns(shape.pixels() * (shape.depth() + kTileOverhead) * columns);
  return overlap_with_weights(schedule, multiplying_ns / static_cast<double>(schedule.threads()),
                              shape.depth() * columns);
}

std::optional<WinogradPlan> plan_winograd(const Schedule& schedule, const ConvolutionShape& shape,
                                          double ns_per_weight) {
  const size_t cell = shape.window.y.stride * shape.window.x.stride;
  if (shape.is_depthwise() || shape.window.is_pointwise() || (cell > 1 && shape.groups > 1)) {
    return std::nullopt;
  }
  std::optional<WinogradPlan> best;
  const auto price = [&](const WinogradPlan& plan) {
    return plan.cost_ns + ns_per_weight * static_cast<double>(plan.weight_floats);
  };
  for (const Transform* y : transforms_for(schedule.kernels(), shape.window.y)) {
    for (const Transform* x : transforms_for(schedule.kernels(), shape.window.x)) {
      if (y->error_gain * x->error_gain > kMaxErrorGain) continue;
      WinogradPlan plan{y,
                        x,
                        cell > 1,
                        shape.group_inputs() * cell,
                        divide_up(shape.output[1], y->outputs),
                        divide_up(shape.output[2], x->outputs)};
      plan.tiles = shape.output[0] * plan.tile_rows * plan.tile_columns;
      divide_among_threads(schedule, shape, plan);
      if (!best || price(plan) < price(*best)) best = plan;
    }
  }
  return best;
}

}  // namespace tandem::simd
