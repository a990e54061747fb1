// TopK, running totals, and the reductions of numbers other than float32. All work along the last
// axis, and their views are matrices.
#pragma once

#include <tandem/common/layer.hpp>

#include "simd/steps/typed.hpp"

namespace tandem::simd {

/// `op` is one of the reductions.
void add_number_reduction(Schedule& schedule, common::Op op, const TypedView& input,
                          const View& output);

/// `op` is kCumSum or kCumProd.
void add_running_total(Schedule& schedule, common::Op op, const TypedView& input,
                       const View& output);
/// `op` is the reduction that joins an element with its update.
ScatterUpdate scatter_update(common::Op op, std::int32_t type);

/// Writes int64 indices, best first, and as many as the output has columns. NaN counts as the
/// largest number, and the lower index wins a tie.
void add_top_k(Schedule& schedule, bool largest, const TypedView& input, const View& output);

}  // namespace tandem::simd
