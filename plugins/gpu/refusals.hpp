// The layers that a device declines because its driver computes all their kernels wrongly. That
// shows only while compiling, after which the host asks about each layer again.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tandem/sdk/graph.hpp>

namespace tandem::gpu {

class Refusals {
 public:
  void add(const sdk::Node& node, const std::string& reason);
  /// Every layer that has this one's precision.
  void add_all_like(const sdk::Node& node, const std::string& reason);
  std::optional<std::string> reason_for(const sdk::Node& node) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::string> reasons_;
};

}  // namespace tandem::gpu
