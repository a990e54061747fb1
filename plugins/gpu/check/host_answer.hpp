// What a step must give, worked out on the host in plain loops.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "gpu/check/sample.hpp"

namespace tandem::gpu {

struct Result {
  std::int64_t index;  ///< Of an element in the target's space.
  double value;
};

/// Every element that the step writes. It knows only ordinary numbers, as samples have.
std::vector<Result> host_answer(const Step& step, const Steps& steps, const Spaces& memory);
/// The same, for steps of those kinds.
std::vector<Result> attention_answer(const Step& step, const Steps& steps, const Spaces& memory);
std::vector<Result> block_answer(const Step& step, const Steps& steps, const Spaces& memory);
std::vector<Result> cache_answer(const Step& step, const Steps& steps, const Spaces& memory);
std::vector<Result> excitation_answer(const Step& step, const Steps& steps, const Spaces& memory);

double activate(const Activation& activation, double x);

/// Where a row of a job with axes starts in each operand.
std::array<std::int64_t, kWalkedRoles> row_starts(const Job& job, int row);

}  // namespace tandem::gpu
