// Transfers that the host does itself, where it can reach a buffer. Each is a single copy, whereas
// a transfer by the device passes through a staging block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "memory.hpp"

namespace tandem::vulkan {

/// Keeps one queue's such copies in order with its commands. Safe from several threads, since a
/// wait may overlap a command.
class HostCopies {
 public:
  explicit HostCopies(const Context& context) : context_(context) {}

  /// The device reads or writes the range until this ticket is retired.
  void note_use(const Range& range, std::uint64_t ticket);
  /// Copies at once, or returns false if the device still uses the range.
  bool try_write(const Range& range, const void* source, std::size_t bytes);
  /// Copies when the ticket is retired. Without a `destination`, it only makes the range's content
  /// visible in place.
  void read_later(Block block, void* destination, std::size_t bytes, std::uint64_t ticket);
  /// Whether a read that is yet to be done has this memory as its source or its destination.
  bool is_awaited(const void* address, std::size_t bytes) const;
  void retire(std::uint64_t ticket);

 private:
  struct Use {
    const std::byte* mapped;
    std::uint64_t ticket;
  };
  struct Read {
    Block block;
    void* destination;
    std::size_t bytes;
    std::uint64_t ticket;
  };

  const Context& context_;
  mutable std::mutex mutex_;
  std::vector<Use> uses_;
  std::vector<Read> reads_;
};

}  // namespace tandem::vulkan
