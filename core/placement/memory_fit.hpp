// Keeping one graph within its devices' memory. It bars from each device the layers that gain least
// for their bytes, and the planner then places the graph as usual.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tandem/config.hpp>

#include "backends/registry.hpp"
#include "placement/conditions.hpp"

namespace tandem::placement {

class MemoryFit {
 public:
  /// Plans for the user's limits from the start. Without this, they show as a lack of memory.
  void heed_limits(const Config& config, backends::Registry& registry);
  /// The next `conditions` leave that device less. False if the failure is of another kind, or the
  /// device has only layers that cannot leave it.
  bool note(const backends::DeviceFailure& failure);
  /// The next `conditions` leave that device only those layers.
  void vacate(const std::string& device) { budgets_[device].most = 0; }
  /// Whether the last `conditions` moved nothing off a device that has run out.
  bool is_futile() const { return is_futile_; }

  /// If it may, it times the layers on a device in as many batches as its memory needs.
  Conditions conditions(const graph::Graph& graph, const Config& config, bool may_measure,
                        backends::Registry& registry);

 private:
  struct Budget {
    int failures = 0;
    std::optional<double> most;  ///< By the host's estimate, which a plugin's packing may exceed.
    std::optional<double> allowed;  ///< The same for what was last allowed. 0 if nothing can leave.
  };

  std::map<std::string, Budget> budgets_;
  bool is_futile_ = false;
};

}  // namespace tandem::placement
