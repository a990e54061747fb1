// An in-order command queue. Transfers to and from ordinary host memory go through pinned blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "gpu/staging.hpp"
#include "opencl/context.hpp"

namespace tandem::opencl {

class Queue : public sdk::Queue {
 public:
  explicit Queue(Context& context);
  ~Queue() override;

  /// For one or more commands.
  cl_command_queue handle() {
    last_read_.reset();
    return queue_.get();
  }

  std::uint64_t signal() override;
  bool wait(std::uint64_t ticket, std::uint64_t timeout_ns) override;
  void write(sdk::Buffer& buffer, const void* source, std::size_t bytes) override;
  void read(sdk::Buffer& buffer, void* destination, std::size_t bytes) override;
  void copy(sdk::Buffer& source, std::size_t source_offset, sdk::Buffer& target,
            std::size_t target_offset, std::size_t bytes) override;
  void* map(sdk::Buffer& buffer, std::int32_t access) override;
  void unmap(sdk::Buffer& buffer) override;
  /// Before and after a run. They do nothing unless the buffer lies over pinned memory.
  void take_from_host(const Buffer& buffer);
  void return_to_host(const Buffer& buffer);

 private:
  bool needs_staging(const void* address, std::size_t bytes) const;

  Context& context_;
  OwnedQueue queue_;
  OwnedEvent last_read_;  ///< If that was the last command; it then serves as a marker.
  std::mutex mutex_;      ///< A wait may overlap a command.
  std::uint64_t next_ticket_ = 1;
  cl_int failure_ = CL_SUCCESS;
  std::map<std::uint64_t, std::shared_ptr<_cl_event>> markers_;
  gpu::Staging staging_;
};

}  // namespace tandem::opencl
