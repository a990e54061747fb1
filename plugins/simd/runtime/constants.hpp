// Reads and packs constants, once for all the programs of a device.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tandem/sdk/host.hpp>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

class ConstantStore {
 public:
  /// Gives its data to each constant buffer that a phase reads, and drops the recipes.
  void load(Schedule& schedule, sdk::Host host);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const float>> loaded_;
  size_t size_after_sweep_ = 0;
};

}  // namespace tandem::simd
