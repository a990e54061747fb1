#include "simd/steps/winograd_plan.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include "simd/runtime/caches.hpp"
#include "simd/steps/gemm.hpp"

namespace tandem::simd {
namespace {

constexpr WinogradTransform kOneTap{1, 1, 1, 1, {{1}}, nullptr, nullptr};

/// Rounding error may grow by the square root of this, to about 5e-6.
constexpr double kMaxErrorGain = 900;

std::vector<const WinogradTransform*> transforms_for(const Kernels& kernels, const Axis& axis) {
  if (axis.is_trivial()) return {&kOneTap};
  std::vector<const WinogradTransform*> found;
  for (const WinogradTransform& transform :
       std::span(kernels.transforms, kernels.transform_count)) {
    if (axis.dilation == 1 && transform.taps == divide_up(axis.taps, axis.stride)) {
      found.push_back(&transform);
    }
  }
  return found;
}

/// Fills in the division of the work and its cost.
void divide_among_threads(const Schedule& schedule, const ConvolutionShape& shape,
                          WinogradPlan& plan) {
  const Kernels& kernels = schedule.kernels();
  const size_t threads = schedule.threads();
  const size_t points = plan.points() * shape.groups;
  const size_t outputs = round_up(shape.group_outputs(), kernels.lanes);
  plan.weight_floats = points * plan.channels * outputs;
  const size_t transformed =
      points * plan.tiles * (round_up(plan.channels, kernels.lanes) + outputs);
  // A transform costs about this many multiplications for each float in the Winograd domain.
  const size_t transform_cost = plan.y == &kOneTap || plan.x == &kOneTap ? 6 : 10;
  const auto cost_ns = [&](size_t blocks, double share_of_work, size_t own_weights) {
    // Loading a block's weights from the L2 cache takes about as long as one more tile.
    const size_t multiplications =
        points * (plan.tiles + blocks) * (plan.channels + kTileOverhead) * outputs;
    return schedule.multiplying_ns(transformed * transform_cost) * share_of_work +
           schedule.with_weights_ns(schedule.multiplying_ns(multiplications) * share_of_work,
                                    plan.weight_floats, own_weights);
  };

  // A block's transformed tiles should stay in the L2 cache, and so may its weights.
  // With less room than this, reading the weights for more blocks loses more than the cache gains.
  constexpr size_t kLeastCachedFloats = 128 << 10;
  const size_t cached_floats = std::max(l2_floats() / 2, kLeastCachedFloats);
  const size_t panel = kernels.nr_vectors * kernels.lanes;
  const size_t height = std::clamp(cached_floats / (plan.points() * (plan.channels + panel)),
                                   3 * kernels.mr, 8 * kernels.mr);
  const size_t multiple = threads / std::gcd(threads, shape.groups);
  plan.tile_blocks = std::min(plan.tiles, round_up(divide_up(plan.tiles, height), multiple));
  const size_t turns = divide_up(plan.tile_blocks * shape.groups, threads);
  const size_t group_weights = plan.weight_floats / shape.groups;
  plan.cost_ns = cost_ns(plan.tile_blocks,
                         static_cast<double>(turns * divide_up(plan.tiles, plan.tile_blocks)) /
                             static_cast<double>(plan.tiles * shape.groups),
                         group_weights * (group_weights > cached_floats ? turns : 1));
  if (threads == 1) return;

  // In phases, the transformed tiles are written by one core and read by another.
  constexpr double kTwoBarriersNs = 1500;
  const double in_phases_ns =
      cost_ns(1, 1 / static_cast<double>(threads), plan.weight_floats / threads) +
      schedule.streaming_ns(transformed / threads) + kTwoBarriersNs;
  if (in_phases_ns < plan.cost_ns) {
    plan.tile_blocks = 0;
    plan.cost_ns = in_phases_ns;
  }
}

}  // namespace

WinogradPlan plan_winograd(const Schedule& schedule, const ConvolutionShape& shape,
                           const WinogradTransform* y, const WinogradTransform* x) {
  const size_t cell = shape.window.y.stride * shape.window.x.stride;
  WinogradPlan plan{y,
                    x,
                    cell > 1,
                    shape.group_inputs() * cell,
                    divide_up(shape.output[1], y->outputs),
                    divide_up(shape.output[2], x->outputs)};
  plan.tiles = shape.output[0] * plan.tile_rows * plan.tile_columns;
  divide_among_threads(schedule, shape, plan);
  return plan;
}

std::optional<WinogradPlan> plan_winograd(const Schedule& schedule, const ConvolutionShape& shape,
                                          double ns_per_weight, OpenImage open) {
  const size_t cell = shape.window.y.stride * shape.window.x.stride;
  if (shape.is_depthwise() || shape.window.is_pointwise() || (cell > 1 && shape.groups > 1)) {
    return std::nullopt;
  }
  // Along an open axis, a tile must not win just because it divides one size. The sizes next to
  // this one leave every remainder of every tile.
  const auto price = [&](const WinogradPlan& plan) {
    constexpr size_t kSizes = 6;
    double cost_ns = plan.cost_ns;
    ConvolutionShape other = shape;
    for (size_t i = 1; (open.height || open.width) && i < kSizes; ++i) {
      other.output[1] += open.height ? 1 : 0;
      other.output[2] += open.width ? 1 : 0;
      const double next_ns = plan_winograd(schedule, other, plan.y, plan.x).cost_ns;
      cost_ns += (next_ns - cost_ns) / static_cast<double>(i + 1);
    }
    return cost_ns + ns_per_weight * static_cast<double>(plan.weight_floats);
  };
  std::optional<WinogradPlan> best;
  double best_price = 0;
  for (const WinogradTransform* y : transforms_for(schedule.kernels(), shape.window.y)) {
    for (const WinogradTransform* x : transforms_for(schedule.kernels(), shape.window.x)) {
      if (y->error_gain * x->error_gain > kMaxErrorGain) continue;
      const WinogradPlan plan = plan_winograd(schedule, shape, y, x);
      const double plan_price = price(plan);
      if (best && plan_price >= best_price) continue;
      best = plan;
      best_price = plan_price;
    }
  }
  return best;
}

}  // namespace tandem::simd
