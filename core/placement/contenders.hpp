// Which devices are worth timing. Compiling for a GPU can take seconds, so a device that cannot win
// is left out, but only on the word of plugins that vouch for their estimates.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "placement/costs.hpp"

namespace tandem::placement {

/// Whether each has all its layers on one GPU, under different APIs with calibrated estimates.
bool are_rivals(const std::vector<Choice>& a, const std::vector<Choice>& b);

/// Whether a GPU that runs all the layers in `fast_ms` can gain nothing from the other's devices.
bool leaves_no_share(const std::vector<Choice>& fast, double fast_ms,
                     const std::vector<Choice>& slow, double slow_ms);

struct Outclassed {
  DevicePtr device;
  DevicePtr by;  ///< It takes every layer that `device` takes.
  double times_as_slow;
};

/// One of the eligible devices that can neither win nor help, if there is any. A device always
/// stays for the layers that are fixed on it.
std::optional<Outclassed> find_outclassed(const graph::Graph& graph,
                                          const std::deque<DeviceCosts>& costs,
                                          const std::vector<DevicePtr>& eligible,
                                          const std::vector<Choice>& listed, Goal goal);

}  // namespace tandem::placement
