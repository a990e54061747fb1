// What is known of the GPUs of Arm boards, beyond what their drivers say.
#pragma once

#include <string_view>
#include <tandem/sdk/host.hpp>

#include "gpu/limits.hpp"

namespace tandem::gpu {

/// The options with which a board's paths are tested without the board.
struct BoardSettings {
  explicit BoardSettings(sdk::Options& options);

  bool imitates() const { return imitated != Family::kOther; }

  Family imitated = Family::kOther;
  bool checks_kernels;
};

/// Recognises the GPU by a driver's name for it, and mends the limits that drivers misstate.
/// `states_units` is false if the count of compute units is only a guess.
void fit_to_board(Limits& limits, std::string_view device_name, bool states_units,
                  const BoardSettings& settings);

}  // namespace tandem::gpu
