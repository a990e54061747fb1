// Keeps the weights that a file holds in 16 bits in that type, although float32 kernels read them.
#pragma once

#include "simd/steps/typed.hpp"

namespace tandem::simd {

/// Unset unless the weights came in 16 bits, and are enough to be worth widening in each run.
std::optional<ShortFloat> short_type_of(const Schedule& schedule, const View& weights);

/// Whether they are so many that a plain GEMM in which they stay short beats a method that saves a
/// few products, and needs them in float32.
bool must_stay_short(const Schedule& schedule, const View& weights);

/// The floats must have come from that type.
void shorten(ShortFloat type, const float* floats, size_t count, std::uint16_t* numbers);

/// As add_gather, from a constant table that has a `short_type_of`.
void add_short_table_gather(Schedule& schedule, const View& table, size_t axis,
                            const TypedView& indices, const View& output, const std::string& layer);

}  // namespace tandem::simd
