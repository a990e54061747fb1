// An in-order queue. Commands gather until a signal, which submits them together.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "commands.hpp"
#include "gpu/staging.hpp"

namespace tandem::vulkan {

struct Buffer : sdk::Buffer {
  explicit Buffer(Block memory) : block(std::move(memory)) {}

  const Block block;
};

class Queue : public sdk::Queue {
 public:
  /// Transfers to and from memory that is not `pinned`'s go through blocks of it.
  Queue(Context& context, Pool& pinned);
  ~Queue() override;

  /// They must stay as they are until a later ticket has been waited for.
  void add(const Commands& commands) { gathered_.push_back(commands.handle()); }
  void copy(const Range& from, const Range& to, std::size_t bytes);
  void finish() { wait(signal(), TANDEM_WAIT_FOREVER); }

  std::uint64_t signal() override;
  bool wait(std::uint64_t ticket, std::uint64_t timeout_ns) override;
  void write(sdk::Buffer& buffer, const void* source, std::size_t bytes) override;
  void read(sdk::Buffer& buffer, void* destination, std::size_t bytes) override;
  void* map(sdk::Buffer& buffer, std::int32_t access) override;
  void unmap(sdk::Buffer& /*buffer*/) override {}

 private:
  struct Transfer {
    explicit Transfer(const Context& context) : commands(context) {}

    Commands commands;
    std::uint64_t ticket = 0;
  };

  VkResult await(std::uint64_t ticket, std::uint64_t timeout_ns) const;

  const Context& context_;
  Context::Lane& lane_;
  Pool& pinned_;
  Owned<VkSemaphore, vkDestroySemaphore> timeline_;
  gpu::Staging staging_;
  std::vector<VkCommandBuffer> gathered_;
  std::list<Transfer> transfers_;  ///< The oldest first.
  std::uint64_t next_ticket_ = 1;
  // A wait may overlap a command.
  std::atomic<std::uint64_t> reached_ = 0;
  std::atomic<VkResult> failure_ = VK_SUCCESS;
};

}  // namespace tandem::vulkan
