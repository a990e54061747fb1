// What partitioning starts from: the device that was chosen for a layer.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tandem/plan.hpp>
#include <vector>

namespace tandem::backends {
class Device;
}

namespace tandem::partition {

using DevicePtr = std::shared_ptr<backends::Device>;

struct Choice {
  DevicePtr device;
  /// Layers that share a number other than 0 must stay in one partition.
  std::uint32_t group = 0;
  bool is_fixed = false;  ///< By a pin or a hint, so the planner leaves it.
  std::string reason;
  std::vector<std::string> warnings;
  Plan::Sharing sharing{};  ///< If the layer is shared, `device` has the largest share.
};

}  // namespace tandem::partition
