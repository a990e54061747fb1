// A command buffer that is recorded once and can be submitted many times.
#pragma once

#include <cstddef>
#include <cstdint>

#include "memory.hpp"

namespace tandem::vulkan {

/// Has a command pool to itself, so that any thread may record it.
class Commands {
 public:
  explicit Commands(const Context& context);

  VkCommandBuffer handle() const { return buffer_; }

  /// Drops what was recorded before, which must have ended.
  void begin();
  /// All that came before ends, and its results can be seen, before anything later starts.
  void barrier();
  void copy(const Range& from, const Range& to, std::size_t bytes);
  void fill(const Range& range, std::uint32_t word);
  /// Closes with a barrier that also serves the host, which keeps a queue's commands in order.
  void end();

 private:
  VkDevice device_;
  Owned<VkCommandPool, vkDestroyCommandPool> pool_;
  VkCommandBuffer buffer_ = nullptr;
};

}  // namespace tandem::vulkan
