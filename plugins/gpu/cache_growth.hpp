// From one token to the next, only the key-value cache gets longer. A plan whose attention reads
// that length from a table then holds for the next shape too.
#pragma once

#include <optional>
#include <vector>

#include "gpu/plan.hpp"

namespace tandem::gpu {

class CacheGrowth {
 public:
  /// Empty unless one input has a row for each position, and only attention reads it.
  static std::optional<CacheGrowth> find(const sdk::Graph& graph, const LayerGraph& fused,
                                         const Steps& steps, const std::vector<Batch>& batches);

  /// Gives the plan the cache's length in this shape of the graph. False if anything else differs,
  /// or the length has passed a power of two, where the keys are shared out anew.
  bool apply(const sdk::Graph& graph, const Limits& limits, LaunchPlan& plan) const;

 private:
  std::uint32_t cache_ = 0;
  std::int64_t length_ = 0;
  std::int64_t row_elements_ = 0;
  std::vector<std::uint32_t> pasts_;  ///< The inputs of attention that show the cache.
  std::vector<std::uint32_t> fixed_values_;
  std::vector<std::int64_t> fixed_dims_;  ///< Of those, end to end.
};

}  // namespace tandem::gpu
