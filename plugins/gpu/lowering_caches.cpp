// The part of Lowering for the attention of a token to a key-value cache. See cached_keys.kernel.
#include <algorithm>
#include <bit>
#include <cmath>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"
#include "gpu/tokens.hpp"

namespace tandem::gpu {
namespace {

enum CacheInput : std::size_t { kQuery, kNewKey, kNewValue, kKeyMask, kCachedKeys, kCachedValues };

/// How many work-groups share the keys of each of so many queries. It is the same for all lengths
/// up to the next power of two.
std::int64_t splits_for(std::int64_t length, std::int64_t queries, const Limits& limits) {
  constexpr std::int64_t kLongestUnsplit = 128;
  constexpr std::int64_t kTurn = 32;
  const auto longest =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(length) + 1));
  if (longest <= kLongestUnsplit) return 1;
  return std::clamp<std::int64_t>(4 * limits.compute_units / queries, 1,
                                  std::min(longest / kTurn, kTurn));
}

}  // namespace

bool reads_cache_in_place(const LayerGraph& fused, const Layer& layer) {
  const auto is_unused = [&](const sdk::Value& present) {
    return !fused.is_output(present) && fused.readers(present).empty();
  };
  return layer.op == Op::kAttention && !layer.further_outputs.empty() &&
         layer.inputs[kQuery].dim(2) == 1 && std::ranges::all_of(layer.further_outputs, is_unused);
}

Step cache_step(const Steps& steps, std::span<const RoleView> operands, std::int64_t splits) {
  Step step = steps.attention(operands);
  step.kind = Kind::kCache;
  step.job.routine = kCacheRoutine;
  step.job.splits = make_divisor(splits);
  step.job.filled_columns = 0;
  for (const auto& [role, view] : operands) {
    if (role == kFourth) step.job.source_strides[0] = static_cast<int>(view.strides.back());
    if (role == kFifth) step.job.filled_columns = static_cast<int>(view.dims[view.rank() - 2]);
  }
  step.job.lookahead = step.job.filled_columns;
  return step;
}

Step merging_step(const Steps& steps, const View& partial, const View& target) {
  const std::size_t last = partial.rank() - 1;
  const View states = partial.sliced(last, target.dims.back(), 4);
  const std::vector<RoleView> operands{{kSource, states.sliced(last - 1, 0, 1)},
                                       {kWeights, states},
                                       {kAddend, partial.sliced(last, 0, target.dims.back())},
                                       {kTarget, target.split(last - 1, 1)}};
  Step step = cache_step(steps, operands, 1);
  step.job.operation = kAdd;
  return step;
}

bool Lowering::lower_cached_attention(const Layer& layer) {
  const std::vector<sdk::Value>& in = layer.inputs;
  const auto is_narrow = [](const sdk::Value& head) {
    return head.dim(3) % 4 == 0 && head.dim(3) <= kWidestCachedHead;
  };
  if (!packing_.reads_cache || !is_narrow(in[kNewKey]) || !is_narrow(in[kNewValue]) ||
      limits_.max_threads < kLeastCacheThreads || limits_.local_bytes < 16 * kLeastCacheThreads)
    return false;

  // The cache comes first, so that it is the input which stays where it is.
  std::vector<int> roles{kWeights, kAddend, kSource, kFifth, kOffsets};
  std::vector<View> views;
  views.reserve(roles.size() + 1);
  for (const std::size_t input : {kCachedKeys, kCachedValues, kQuery, kNewKey, kNewValue}) {
    const View& given = view(in[input]);
    views.push_back(is_in_quads(given, 3) ? given : as_quads(given, true));
  }
  const Dims dims = layer.output.dims();
  const std::int64_t length = in[kCachedKeys].dim(2);
  std::int64_t period = 1;
  if (numbers_[in[kKeyMask]] != 0.F) {
    Dims mask = in[kKeyMask].dims();
    mask.insert(0, Dims(4 - mask.size(), 1));
    period = mask[0];
    roles.push_back(kFourth);
    views.push_back(
        view(in[kKeyMask]).broadcast({period, dims[1], dims[2], length + in[kNewKey].dim(2)}));
  }
  steps_.keep_one_input(views);

  // The axes become the mask's repeats and its period, the key heads and each one's group.
  const std::int64_t groups = in[kNewKey].dim(1);
  const auto by_heads = [&](View operand) {
    operand = operand.split(1, groups).split(0, operand.dims[0] / period);
    return operand.broadcast(
        {dims[0] / period, period, groups, dims[1] / groups, operand.dims[4], operand.dims[5]});
  };
  std::vector<RoleView> operands;
  operands.reserve(views.size() + 1);
  for (std::size_t i = 0; i < views.size(); ++i) operands.push_back({roles[i], by_heads(views[i])});
  std::ranges::sort(operands, {}, &RoleView::role);
  const View target = by_heads(attention_target(layer.output));

  const std::int64_t splits = splits_for(length, product(dims) / dims[3], limits_);
  Dims shares = target.dims;
  shares.back() = splits * (dims[3] + 4);
  const View partial = splits > 1 ? steps_.wide_scratch(shares) : target;
  operands.push_back({kTarget, partial});
  Step step = cache_step(steps_, operands, splits);
  if (layer.attention.is_causal) step.job.lookahead = 0;
  step.job.alpha = layer.attention.scale;
  step.job.beta = layer.attention.softcap;
  step.job.gamma = layer.attention.has_nan_guard ? 0 : NAN;
  step.fits_a_chain = step.job.beta == 0;
  Storage table = table_for_shape(std::as_bytes(std::span(&step.job.depth, 1)));
  table.holds_cache_length = true;
  steps_.bind(step, kKept, start_of(steps_.add_storage(std::move(table))), 0);
  steps_.list.push_back(step);
  if (splits == 1) return true;
  steps_.list.push_back(merging_step(steps_, partial.split(5, splits), target));
  steps_.list.back().job.gamma = step.job.gamma;
  return true;
}

}  // namespace tandem::gpu
