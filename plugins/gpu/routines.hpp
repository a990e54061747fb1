// How the steps that walk operands, and those of attention, are cut into work-groups, and a model
// of how long they take.
#pragma once

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// The most hidden units in a squeeze-and-excite block that excitation.kernel takes.
constexpr int kMostHiddenUnits = 256;

/// Whether steps of this kind have a routine, which a chain can hold as well.
constexpr bool has_routine(Kind kind) {
  return kind == Kind::kMap || kind == Kind::kRows || kind == Kind::kAttention ||
         kind == Kind::kExcitation;
}

inline bool normalises(const Step& step) {
  return step.job.operation == kNormalise || step.job.operation == kNormaliseSquares;
}
/// Whether a map is done sooner by work-items that take four quads each.
bool suits_blocks(const Job& map);

/// As cut_into_groups, for those kinds.
int cut_routine(Job& job, Kind kind, const Variant& variant);

/// The local memory that the kernel's attention or squeeze-and-excite takes.
std::size_t routine_bytes(const Kernel& kernel);

/// Says in `limits` which routines the chains of this partition hold. All its chains are alike in
/// that, so that any two levels can be joined.
void choose_chained_routines(const Steps& steps, Limits& limits);
bool can_chain_routine(const Batch& batch, const Limits& limits);

/// The ways to compute the batch as a level of this chained kernel.
void add_chained_routines(const Batch& batch, const Kernel& kernel, const Limits& limits,
                          Variants& list);
/// The ways to compute attention in a launch of its own. With `wanted`, by that engine if it can.
Variants attention_variants(const Batch& batch, bool half, const Limits& limits,
                            const Tile* wanted);
Variants excitation_variants(const Batch& batch, bool half, const Limits& limits);

}  // namespace tandem::gpu
