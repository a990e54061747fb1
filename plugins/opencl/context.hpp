// An open device, and its memory.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "gpu/memory_account.hpp"
#include "opencl/hardware.hpp"

namespace tandem::opencl {

class Context : public sdk::Object {
 public:
  Context(Hardware hardware, const sdk::Host& host);

  const Hardware& hardware() const { return hardware_; }
  const sdk::Host& host() const { return host_; }
  gpu::MemoryAccount& account() { return account_; }
  cl_context handle() const { return context_.get(); }
  OwnedQueue create_queue(cl_command_queue_properties properties = 0) const;

  /// Calls body(i) for each i below `count`, in parallel if the driver gains from that.
  void for_each(std::size_t count, const std::function<void(std::size_t)>& body) const;

  /// Null for no bytes.
  OwnedMemory allocate(std::size_t bytes, cl_mem_flags flags = CL_MEM_READ_WRITE,
                       void* host_memory = nullptr) const;
  OwnedMemory upload(std::span<const std::byte> content, cl_mem_flags flags) const;
  /// These two work outside any request, and wait.
  void write_now(cl_mem memory, std::size_t offset, std::span<const std::byte> content) const;
  void unmap_now(cl_mem memory, void* address) const noexcept;

  /// Page-locked host memory, which the device's copy engines reach directly.
  void* allocate_pinned(std::size_t bytes);
  void release_pinned(void* address) noexcept;
  std::shared_ptr<std::byte> pinned_block(std::size_t bytes);
  /// The buffer whose whole mapping that is, or else null. The host may be working on the rest of a
  /// longer one.
  OwnedMemory pinned_buffer(const void* address, std::size_t bytes) const;
  bool is_pinned(const void* address, std::size_t bytes) const;

 private:
  struct Pinned {
    OwnedMemory memory;
    std::size_t bytes;
  };

  Hardware hardware_;
  sdk::Host host_;
  gpu::MemoryAccount account_;
  OwnedContext context_;
  OwnedQueue chores_;
  mutable std::mutex mutex_;
  std::map<const std::byte*, Pinned, std::greater<>> pinned_;
};

/// Device memory that is replaced, without its content, when more is needed.
class GrowingMemory {
 public:
  /// Returns whether it has been replaced.
  bool reserve(const Context& context, std::size_t bytes, cl_mem_flags flags = CL_MEM_READ_WRITE) {
    if (bytes <= bytes_) return false;
    *this = {};
    memory_ = context.allocate(bytes, flags);
    bytes_ = bytes;
    return true;
  }
  cl_mem get() const { return memory_.get(); }

 private:
  OwnedMemory memory_;
  std::size_t bytes_ = 0;
};

/// The same for page-locked host memory, which is so slow to get that it grows in large steps.
class GrowingPinned {
 public:
  void reserve(Context& context, std::size_t bytes) {
    if (bytes <= bytes_) return;
    memory_ = context.pinned_block(2 * bytes);
    bytes_ = 2 * bytes;
  }
  std::byte* get() const { return memory_.get(); }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_ = 0;
};

class Buffer : public sdk::Buffer {
 public:
  Buffer(const Context& context, std::size_t size, cl_mem_flags flags, void* host_memory)
      : memory(context.allocate(size, flags, host_memory)), bytes(size), context_(context) {}
  /// Over pinned memory, which is mapped except while a run uses it.
  Buffer(const Context& context, OwnedMemory pinned, void* address)
      : memory(std::move(pinned)),
        bytes(info<std::size_t>(clGetMemObjectInfo, memory.get(), CL_MEM_SIZE)),
        pinned_at(address),
        context_(context) {}
  ~Buffer() override {
    if (mapped != nullptr) context_.unmap_now(memory.get(), mapped);
  }

  /// The host's memory that it was made over, if any.
  std::shared_ptr<const std::span<const std::byte>> borrowed;
  const OwnedMemory memory;
  const std::size_t bytes;
  void* const pinned_at = nullptr;
  void* mapped = nullptr;

 private:
  const Context& context_;
};

}  // namespace tandem::opencl
