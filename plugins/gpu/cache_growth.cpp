#include "gpu/cache_growth.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tandem::gpu {
namespace {

bool reads_a_cache(const Step& step) { return step.kind == Kind::kCache && step.has(kKept); }

/// Whether the step uses the storage only as the rows of a cache, if at all.
bool allows_growth(const Step& step, int storage, std::int64_t length, std::int64_t pitch) {
  for (int role = 0; role < kOperandCount; ++role) {
    const bool is_cache = reads_a_cache(step) && (role == kWeights || role == kAddend);
    if (is_cache != (step.storages[role] == storage)) return false;
    if (is_cache && (step.job.depth != length || step.job.operands[role].pitch != pitch))
      return false;
  }
  return true;
}

}  // namespace

std::optional<CacheGrowth> CacheGrowth::find(const sdk::Graph& graph, const LayerGraph& fused,
                                             const Steps& steps,
                                             const std::vector<Batch>& batches) {
  const auto first =
      std::ranges::find_if(batches, [](const Batch& batch) { return reads_a_cache(batch[0]); });
  if (first == batches.end()) return {};
  const int storage = first->front().storages[kWeights];
  if (steps.storages[storage].space != kInput) return {};
  CacheGrowth growth;
  growth.cache_ = graph.inputs()[steps.storages[storage].edge];
  const sdk::Value cache = graph.value(growth.cache_);
  // A single row tells nothing about the stride between rows.
  if (cache.rank() != 2 || cache.dim(0) == 1) return {};
  growth.length_ = cache.dim(0);
  growth.row_elements_ = cache.dim(1);
  for (const Batch& batch : batches) {
    for (const Step& step : batch) {
      if (!allows_growth(step, storage, growth.length_, growth.row_elements_)) return {};
    }
  }

  PerValue<bool> grows(graph);
  grows[cache] = true;
  for (const Layer& layer : fused.layers) {
    if (layer.op == Op::kSlice || layer.op == Op::kReshape || layer.op == Op::kTranspose)
      grows[layer.output] = static_cast<bool>(grows[layer.inputs[0]]);
    if (layer.op != Op::kAttention || layer.further_outputs.empty() || !grows[layer.inputs[4]])
      continue;
    growth.pasts_.push_back(layer.inputs[4].index());
    for (const sdk::Value& present : layer.further_outputs) grows[present] = true;
  }
  for (std::uint32_t index = 0; index < graph.value_count(); ++index) {
    const sdk::Value value = graph.value(index);
    if (grows[value] || value.is_constant()) continue;
    growth.fixed_values_.push_back(index);
    std::ranges::copy(value.dims(), std::back_inserter(growth.fixed_dims_));
  }
  return growth;
}

bool CacheGrowth::apply(const sdk::Graph& graph, const Limits& limits, LaunchPlan& plan) const {
  const sdk::Value cache = graph.value(cache_);
  const std::int64_t length = cache.dim(0);
  const auto digits = [](std::int64_t n) { return std::bit_width(static_cast<std::uint64_t>(n)); };
  const auto is_whole = [&](std::uint32_t past) { return graph.value(past).dim(2) == length; };
  if (digits(length) != digits(length_) || cache.dim(1) != row_elements_ ||
      !std::ranges::all_of(pasts_, is_whole))
    return false;
  auto expected = fixed_dims_.begin();
  for (const std::uint32_t index : fixed_values_) {
    for (const std::int64_t dim : graph.value(index).dims()) {
      if (dim != *expected++) return false;
    }
  }
  check_size(cache, limits);
  const auto number = static_cast<int>(length);
  for (const std::size_t offset : plan.cache_length_offsets)
    std::memcpy(&plan.arena_head[offset], &number, sizeof number);
  return true;
}

}  // namespace tandem::gpu
