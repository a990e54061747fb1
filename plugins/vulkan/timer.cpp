#include "timer.hpp"

namespace tandem::vulkan {

Timer::Timer(const Context& context, std::size_t laps)
    : context_(context),
      capacity_(static_cast<std::uint32_t>(laps + 1)),
      pool_("vkCreateQueryPool", vkCreateQueryPool, context.device(),
            VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = capacity_}) {}

void Timer::start(const Commands& commands) {
  vkCmdResetQueryPool(commands.handle(), pool_.get(), 0, capacity_);
  lap(commands);
}

void Timer::lap(const Commands& commands) {
  vkCmdWriteTimestamp(commands.handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool_.get(),
                      stamps_++);
}

std::vector<double> Timer::laps_ns() const {
  std::vector<std::uint64_t> ticks(stamps_);
  check(vkGetQueryPoolResults(context_.device(), pool_.get(), 0, stamps_, stamps_ * sizeof ticks[0],
                              ticks.data(), sizeof ticks[0],
                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "vkGetQueryPoolResults");
  const Hardware& hardware = context_.hardware();
  const std::uint64_t valid = ~std::uint64_t{0} >> (64 - hardware.family.timestampValidBits);
  std::vector<double> laps(stamps_ - 1);
  for (std::size_t i = 0; i < laps.size(); ++i) {
    laps[i] = static_cast<double>((ticks[i + 1] - ticks[i]) & valid) *
              hardware.properties.limits.timestampPeriod;
  }
  return laps;
}

}  // namespace tandem::vulkan
