// The recurrences of LSTM, GRU and RNN layers: in each step, a GEMM with the packed recurrent
// weights and then the gates.
#pragma once

#include <span>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// The views are the node's inputs and outputs, and are dense.
void add_recurrence(Schedule& schedule, const sdk::Node& node, std::span<const View> inputs,
                    std::span<const View> outputs);

}  // namespace tandem::simd
