#include "opencl/context.hpp"

#include <array>
#include <string>
#include <utility>

namespace tandem::opencl {
namespace {

cl_context open_context(cl_device_id device) {
  const auto platform = info<cl_context_properties>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  const std::array<cl_context_properties, 3> properties{CL_CONTEXT_PLATFORM, platform, 0};
  return create("clCreateContext", clCreateContext, properties.data(), 1, &device, nullptr,
                nullptr);
}

}  // namespace

Context::Context(Hardware hardware, const sdk::Host& host)
    : hardware_(std::move(hardware)),
      host_(host),
      account_(info<cl_ulong>(clGetDeviceInfo, hardware_.id, CL_DEVICE_GLOBAL_MEM_SIZE)),
      context_(open_context(hardware_.id)),
      chores_(create_queue()) {}

OwnedQueue Context::create_queue(cl_command_queue_properties properties) const {
  return OwnedQueue(
      create("clCreateCommandQueue", clCreateCommandQueue, handle(), hardware_.id, properties));
}

void Context::for_each(std::size_t count, const std::function<void(std::size_t)>& body) const {
  if ((hardware_.info.flags & TANDEM_DEVICE_ONLY_WHEN_NAMED) == 0)
    return host_.parallel_for(count, body);
  // PoCL's compiler takes threads in turn anyway, and Oclgrind crashes when two call it.
  for (std::size_t i = 0; i < count; ++i) body(i);
}

OwnedMemory Context::allocate(std::size_t bytes, cl_mem_flags flags, void* host_memory) const {
  if (bytes == 0) return nullptr;
  if (bytes > hardware_.limits.max_buffer_bytes) {
    throw sdk::Failure(TANDEM_OUT_OF_MEMORY, "a buffer of " + std::to_string(bytes) +
                                                 " bytes is needed, but the most " +
                                                 "that the device allows is " +
                                                 std::to_string(hardware_.limits.max_buffer_bytes));
  }
  const bool is_pinned_for_copies =
      (flags & CL_MEM_ALLOC_HOST_PTR) != 0 && hardware_.info.memory != TANDEM_MEMORY_SHARED;
  MemoryReleaser releaser{
      account_.charge(host_memory != nullptr || is_pinned_for_copies ? 0 : bytes)};
  return {create("clCreateBuffer", clCreateBuffer, handle(), flags, bytes, host_memory),
          std::move(releaser)};
}

OwnedMemory Context::upload(std::span<const std::byte> content, cl_mem_flags flags) const {
  OwnedMemory memory = allocate(content.size(), flags);
  if (memory) write_now(memory.get(), 0, content);
  return memory;
}

void Context::write_now(cl_mem memory, std::size_t offset,
                        std::span<const std::byte> content) const {
  // A blocking write only promises to be done with `content`; other queues need it to have landed.
  check(clEnqueueWriteBuffer(chores_.get(), memory, CL_TRUE, offset, content.size(), content.data(),
                             0, nullptr, nullptr),
        "clEnqueueWriteBuffer");
  check(clFinish(chores_.get()), "clFinish");
}

void Context::unmap_now(cl_mem memory, void* address) const noexcept {
  clEnqueueUnmapMemObject(chores_.get(), memory, address, 0, nullptr, nullptr);
  clFinish(chores_.get());
}

void* Context::allocate_pinned(std::size_t bytes) {
  OwnedMemory memory = allocate(bytes, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR);
  void* address = create("clEnqueueMapBuffer", clEnqueueMapBuffer, chores_.get(), memory.get(),
                         CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, nullptr, nullptr);
  const std::lock_guard lock(mutex_);
  pinned_.emplace(static_cast<const std::byte*>(address), Pinned{std::move(memory), bytes});
  return address;
}

void Context::release_pinned(void* address) noexcept {
  std::unique_lock lock(mutex_);
  const auto entry = pinned_.extract(static_cast<const std::byte*>(address));
  lock.unlock();
  if (entry) unmap_now(entry.mapped().memory.get(), address);
}

std::shared_ptr<std::byte> Context::pinned_block(std::size_t bytes) {
  return {static_cast<std::byte*>(allocate_pinned(bytes)),
          [this](std::byte* block) { release_pinned(block); }};
}

OwnedMemory Context::pinned_buffer(const void* address, std::size_t bytes) const {
  const std::lock_guard lock(mutex_);
  const auto found = pinned_.find(static_cast<const std::byte*>(address));
  if (found == pinned_.end() || found->second.bytes != bytes) return nullptr;
  check(clRetainMemObject(found->second.memory.get()), "clRetainMemObject");
  return OwnedMemory(found->second.memory.get());
}

bool Context::is_pinned(const void* address, std::size_t bytes) const {
  const auto* begin = static_cast<const std::byte*>(address);
  const std::lock_guard lock(mutex_);
  const auto below = pinned_.lower_bound(begin);
  return below != pinned_.end() && begin + bytes <= below->first + below->second.bytes;
}

}  // namespace tandem::opencl
