// Attention as one phase, whose memory does not grow with the square of the length.
#pragma once

#include <optional>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// The views have the axes batch, head, sequence and head size. The mask has the dims of the
/// scores, except that it may repeat along the batch.
struct Attention {
  View queries;
  View keys;
  View values;
  std::optional<View> mask;
  View output;
  float scale;
  float softcap;
  bool has_nan_guard;
  /// If it is causal: how many keys come before the first query's own.
  std::optional<size_t> causal_offset;
};

void add_attention(Schedule& schedule, Attention attention);

}  // namespace tandem::simd
