// A command buffer that is recorded once and can be submitted many times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "gpu/submissions.hpp"
#include "memory.hpp"
#include "pipelines.hpp"

namespace tandem::vulkan {

/// The memory of a launch. What it does not use may be empty.
struct LaunchMemory {
  Range arena, constants, input, output, jobs, counters;
};

/// Has a command pool to itself, so that any thread may record it.
class Commands {
 public:
  Commands(const Context& context, const Pipelines& pipelines);

  VkCommandBuffer handle() const { return buffer_; }

  /// Drops what was recorded before, which must have ended.
  void begin();
  /// All that came before ends, and its results can be seen, before anything later starts.
  void barrier();
  void copy(const Range& from, const Range& to, std::size_t bytes);
  void fill(const Range& range, std::uint32_t word);
  void launch(const gpu::Launch& launch, const gpu::LaunchPart& part, const LaunchMemory& memory);
  /// Closes with a barrier that also serves the host, which keeps a queue's commands in order.
  void end();

 private:
  template <class Constants>
  void dispatch(VkPipeline pipeline, const Constants& constants, std::int64_t groups);
  bool can_move(const Range& range, std::size_t bytes) const;
  void move(const Move& words);
  VkDescriptorSet new_set();
  void bind_buffers(const LaunchMemory& memory);

  const Context& context_;
  const Pipelines& pipelines_;
  Owned<VkCommandPool, vkDestroyCommandPool> pool_;
  VkCommandBuffer buffer_ = nullptr;
  std::deque<Owned<VkDescriptorPool, vkDestroyDescriptorPool>> set_pools_;
  std::size_t sets_ = 0;
};

}  // namespace tandem::vulkan
