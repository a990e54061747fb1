// An in-order queue. Commands gather until a signal, which submits them in one command buffer.
// The next signal after the same commands submits that buffer again.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <utility>
#include <vector>

#include "commands.hpp"
#include "gpu/staging.hpp"
#include "host_copies.hpp"

namespace tandem::vulkan {

struct Buffer : sdk::Buffer {
  explicit Buffer(Block memory) : block(std::move(memory)) {}

  const Block block;
  /// What a mapping gives in the place of uncached memory.
  std::shared_ptr<std::byte> stand_in;
  bool is_mapped_for_writing = false;
};

class Queue : public sdk::Queue {
 public:
  using Key = std::vector<std::uint64_t>;
  using Recorder = std::function<void(Commands&)>;

  /// Transfers to and from memory that is not `pinned`'s go through blocks of it.
  Queue(Context& context, const Pipelines& pipelines, Pool& pinned);
  ~Queue() override;

  /// `record` may be called by the next signal. The key starts with a serial, and equal keys mean
  /// equal commands.
  void add(const Key& key, Recorder record);
  void copy(const Range& from, const Range& to, std::size_t bytes);
  /// A write that keeps its place among the commands, whichever of them use the range.
  void send(const Range& to, const void* source, std::size_t bytes);
  /// A run calls the first for each output before it adds its commands, and the second for each
  /// input and output afterwards.
  void prepare_to_write(const Range& range);
  void note_use(const Range& range) { host_copies_.note_use(range, next_ticket_); }
  /// Submits the commands so far, which are only the start of a run.
  void submit_part() { submit(true); }
  void finish() { wait(signal(), TANDEM_WAIT_FOREVER); }

  std::uint64_t signal() override { return submit(false); }
  bool wait(std::uint64_t ticket, std::uint64_t timeout_ns) override;
  void write(sdk::Buffer& buffer, const void* source, std::size_t bytes) override;
  void read(sdk::Buffer& buffer, void* destination, std::size_t bytes) override;
  void copy(sdk::Buffer& source, std::size_t source_offset, sdk::Buffer& target,
            std::size_t target_offset, std::size_t bytes) override;
  void* map(sdk::Buffer& buffer, std::int32_t access) override;
  void unmap(sdk::Buffer& buffer) override;

 private:
  struct Recording {
    Recording(const Context& context, const Pipelines& pipelines) : commands(context, pipelines) {}

    Commands commands;
    Key key;
    std::uint64_t ticket = 0;  ///< Of its last submission.
    bool is_part = false;
  };

  /// Of what has gathered, which it takes.
  VkCommandBuffer recording(bool is_part);
  std::uint64_t submit(bool is_part);
  VkResult await(std::uint64_t ticket, std::uint64_t timeout_ns) const;

  const Context& context_;
  const Pipelines& pipelines_;
  Context::Lane& lane_;
  Pool& pinned_;
  Owned<VkSemaphore, vkDestroySemaphore> timeline_;
  gpu::Staging staging_;
  HostCopies host_copies_;
  std::vector<Recorder> gathered_;
  Key gathered_key_;
  std::list<Recording> recordings_;  ///< The last submitted last.
  std::uint64_t next_ticket_ = 1;
  // A wait may overlap a command.
  std::atomic<std::uint64_t> reached_ = 0;
  std::atomic<VkResult> failure_ = VK_SUCCESS;
};

}  // namespace tandem::vulkan
