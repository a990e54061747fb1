// The steps that take a token through a decoder: products with weights by blocks, and attention to
// a key-value cache. How they are cut into work-groups, and the chain that holds them.
#pragma once

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// Of a head that cached_keys.kernel takes, in numbers, and the work-items that it then needs.
constexpr int kWidestCachedHead = 256;
constexpr int kLeastCacheThreads = kWidestCachedHead / 4;

constexpr bool is_for_tokens(Kind kind) { return kind == Kind::kBlocks || kind == Kind::kCache; }

/// Whether the layer attends for one token, and nothing needs its keys and values joined.
bool reads_cache_in_place(const LayerGraph& fused, const Layer& layer);
/// The operands are those of Steps::attention, with the roles of cached_keys.kernel.
Step cache_step(const Steps& steps, std::span<const RoleView> operands, std::int64_t splits);
/// Joins what the splits have found. `partial` has the target's axes, with the splits before the
/// last.
Step merging_step(const Steps& steps, const View& partial, const View& target);

/// As cut_into_groups, for those kinds.
int cut_token_step(Job& job, Kind kind, const Kernel& kernel);

/// The ways to compute a batch of those kinds in a launch of its own.
Variants token_variants(const Batch& batch, bool half, const Limits& limits);

/// Whether a partition with this step has a use for the chain.
bool starts_token_chain(const Step& step);
/// The batch as a level of that chain, if it can be one.
Variants token_chain_variants(const Batch& batch, bool half, const Limits& limits);

}  // namespace tandem::gpu
