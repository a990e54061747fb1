// What a plan must allow for, beyond the plugins' answers and the cached costs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tandem/plan.hpp>
#include <vector>

#include "backends/device.hpp"

namespace tandem::placement {

/// By device, how many times as long it takes as when it was measured. One that is absent has 1.
using Slowdowns = std::map<std::string, double>;

double slowdown_of(const Slowdowns& slowdowns, const std::string& device);

struct Conditions {
  /// The plugin's answers, with the barred layers declined.
  std::vector<backends::Answer> answers(const backends::Device& device,
                                        const backends::AbiGraph& graph) const;
  /// For a cache's key.
  std::string text() const;
  /// Whether two placements at once might not fit.
  bool is_memory_short() const { return !barred.empty(); }

  /// For each device whose memory is limited, the layers that it has no room for.
  std::map<std::string, std::set<std::string>> barred;
  Slowdowns slowdowns;
  /// A plan of the same graph. Its measured times serve where the cache has none.
  const Plan* timed = nullptr;
};

}  // namespace tandem::placement
