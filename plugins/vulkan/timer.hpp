// A stopwatch on a device that has a clock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "commands.hpp"

namespace tandem::vulkan {

class Timer {
 public:
  Timer(const Context& context, std::size_t laps);

  void start(const Commands& commands);
  /// Ends a lap when all the commands so far have ended.
  void lap(const Commands& commands);
  /// Once the commands have run.
  std::vector<double> laps_ns() const;

 private:
  const Context& context_;
  std::uint32_t capacity_;
  std::uint32_t stamps_ = 0;
  Owned<VkQueryPool, vkDestroyQueryPool> pool_;
};

}  // namespace tandem::vulkan
