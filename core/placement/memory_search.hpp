// Which layers a device keeps when not all fit: a knapsack in which neighbours share their working
// memory and save each other's transfers.
#pragma once

#include <vector>

namespace tandem::placement {

/// Consecutive layers of a graph. Times are in nanoseconds.
struct Tenant {
  double gain = 0;  ///< The time that it saves on the device.
  bool may_stay = true;
  bool may_leave = true;
  double weight_bytes = 0;
  double working_bytes = 0;   ///< What is alive while it runs.
  double boundary_bytes = 0;  ///< What is alive between it and the one before.
  double boundary_time = 0;   ///< For that to change devices.
};

/// Whether each stays on the device. The last of `tenants` stands for the caller, and may not.
/// Empty if those that may not leave do not fit.
std::vector<bool> search_tenants(const std::vector<Tenant>& tenants, double bytes);

}  // namespace tandem::placement
