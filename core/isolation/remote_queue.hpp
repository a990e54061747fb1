// A queue in the child. Commands are collected, and cross in one message with the next signal.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <tandem/sdk/failure.hpp>

#include "isolation/remote_device.hpp"

namespace tandem::isolation {

using RemoteBuffer = Remote<TandemBuffer>;

/// A write takes its bytes at once, which suits the executor: it queues one only for a value that
/// is complete.
class RemoteQueue {
 public:
  explicit RemoteQueue(const OpenDevice& device);

  ChildProcess& process() const { return *queue_.process; }
  TandemQueue* handle() const { return queue_.handle; }

  void add(const Message& command);
  void write(const RemoteBuffer& buffer, const void* source, std::size_t bytes);
  void read(const RemoteBuffer& buffer, void* destination, std::size_t bytes);
  /// Sends the commands so far, then this one, and gives its results.
  Message flush(const Message& last);
  std::uint64_t signal();
  void wait(std::uint64_t ticket, std::uint64_t timeout_ns);

 private:
  /// Shared memory that stands in for the host's own.
  struct Staging {
    std::shared_ptr<std::byte> block;
    std::size_t capacity = 0;
    std::uint64_t ticket = 0;     ///< Frees the block; 0 while it is free.
    void* destination = nullptr;  ///< Of a read.
    std::size_t bytes = 0;
  };

  std::byte* stage(std::size_t bytes, void* destination);
  Message call_or_stick(const Message& request, const CallExtras& extras = {});

  Message commands_;
  std::mutex mutex_;  ///< A wait may overlap a command.
  std::uint64_t next_ticket_ = 1;
  std::map<std::uint64_t, std::uint64_t> childs_tickets_;
  std::optional<sdk::Failure> failure_;
  std::list<Staging> staging_;  ///< Those in use are in the order of their commands.
  Remote<TandemQueue> queue_;   ///< Last, so that it stops before its memory goes.
};

}  // namespace tandem::isolation
