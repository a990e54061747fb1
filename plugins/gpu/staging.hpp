// The pinned blocks through which a queue's transfers to and from ordinary memory pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

namespace tandem::gpu {

/// Safe from several threads, since a wait may overlap a command.
class Staging {
 public:
  using Block = std::shared_ptr<std::byte>;

  explicit Staging(std::function<Block(std::size_t)> allocate) : allocate_(std::move(allocate)) {}

  /// A block that stays taken until the ticket is retired. That of a read has a `destination`.
  std::byte* take(std::size_t bytes, void* destination, std::uint64_t ticket);
  /// Delivers the reads up to a ticket that has been reached, and frees their blocks.
  void retire(std::uint64_t ticket);
  /// Whether a read has yet to be delivered to this memory.
  bool is_awaited(const void* address, std::size_t bytes) const;

 private:
  struct Slot {
    Block block;
    std::size_t capacity = 0;
    std::uint64_t ticket = 0;  ///< 0 while it is free.
    void* destination = nullptr;
    std::size_t bytes = 0;
  };

  std::function<Block(std::size_t)> allocate_;
  mutable std::mutex mutex_;
  std::list<Slot> slots_;  ///< Those in use are in the order of their commands.
};

}  // namespace tandem::gpu
