#include "opencl/queue.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

namespace tandem::opencl {
namespace {

/// A large write goes in pieces, so that the host fills one while the device takes another.
constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

Buffer& own(sdk::Buffer& buffer) { return static_cast<Buffer&>(buffer); }

/// OpenCL cannot wait with a time-out.
bool ends_within(cl_event event, std::uint64_t timeout_ns) {
  const auto start = std::chrono::steady_clock::now();
  while (info<cl_int>(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) > CL_COMPLETE) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (static_cast<std::uint64_t>(waited.count()) >= timeout_ns) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace

Queue::Queue(Context& context)
    : context_(context),
      queue_(context.create_queue()),
      staging_([&context](std::size_t bytes) { return context.pinned_block(bytes); }) {}

Queue::~Queue() { clFinish(handle()); }

std::uint64_t Queue::signal() {
  OwnedEvent owned = std::move(last_read_);
  if (!owned) {
    cl_event marker = nullptr;
    check(clEnqueueMarkerWithWaitList(handle(), 0, nullptr, &marker),
          "clEnqueueMarkerWithWaitList");
    owned.reset(marker);
  }
  check(clFlush(handle()), "clFlush");
  const std::lock_guard lock(mutex_);
  markers_.emplace(next_ticket_, std::move(owned));
  return next_ticket_++;
}

bool Queue::wait(std::uint64_t ticket, std::uint64_t timeout_ns) {
  std::unique_lock lock(mutex_);
  if (const auto found = markers_.find(ticket); found != markers_.end()) {
    const auto marker = found->second;
    lock.unlock();
    cl_event event = marker.get();
    if (timeout_ns != TANDEM_WAIT_FOREVER && !ends_within(event, timeout_ns)) return false;
    const cl_int status = clWaitForEvents(1, &event);
    lock.lock();
    if (failure_ == CL_SUCCESS) failure_ = status;
    markers_.erase(markers_.begin(), markers_.upper_bound(ticket));
    staging_.retire(ticket);
  }
  check(failure_, "waiting for the queue");
  return true;
}

bool Queue::needs_staging(const void* address, std::size_t bytes) const {
  return context_.hardware().info.memory == TANDEM_MEMORY_DEVICE &&
         !context_.is_pinned(address, bytes);
}

void Queue::write(sdk::Buffer& buffer, const void* source, std::size_t bytes) {
  const auto send = [&](std::size_t offset, std::size_t count, const void* from) {
    check(clEnqueueWriteBuffer(handle(), own(buffer).memory.get(), CL_FALSE, offset, count, from, 0,
                               nullptr, nullptr),
          "clEnqueueWriteBuffer");
  };
  if (!needs_staging(source, bytes)) return send(0, bytes, source);
  if (staging_.is_awaited(source, bytes)) wait(signal(), TANDEM_WAIT_FOREVER);
  std::byte* block = staging_.take(bytes, nullptr, next_ticket_);
  for (std::size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const std::size_t count = std::min(kPieceBytes, bytes - offset);
    std::memcpy(block + offset, static_cast<const std::byte*>(source) + offset, count);
    send(offset, count, block + offset);
    check(clFlush(handle()), "clFlush");
  }
}

void Queue::read(sdk::Buffer& buffer, void* destination, std::size_t bytes) {
  void* target = needs_staging(destination, bytes) ? staging_.take(bytes, destination, next_ticket_)
                                                   : destination;
  cl_event done = nullptr;
  check(clEnqueueReadBuffer(handle(), own(buffer).memory.get(), CL_FALSE, 0, bytes, target, 0,
                            nullptr, &done),
        "clEnqueueReadBuffer");
  last_read_.reset(done);
}

void Queue::copy(sdk::Buffer& source, std::size_t source_offset, sdk::Buffer& target,
                 std::size_t target_offset, std::size_t bytes) {
  check(clEnqueueCopyBuffer(handle(), own(source).memory.get(), own(target).memory.get(),
                            source_offset, target_offset, bytes, 0, nullptr, nullptr),
        "clEnqueueCopyBuffer");
}

void* Queue::map(sdk::Buffer& buffer, std::int32_t access) {
  cl_map_flags flags = CL_MAP_READ | CL_MAP_WRITE;
  if (access == TANDEM_ACCESS_READ) flags = CL_MAP_READ;
  if (access == TANDEM_ACCESS_WRITE) flags = CL_MAP_WRITE_INVALIDATE_REGION;
  Buffer& own_buffer = own(buffer);
  if (own_buffer.pinned_at != nullptr) return own_buffer.pinned_at;
  own_buffer.mapped =
      create("clEnqueueMapBuffer", clEnqueueMapBuffer, handle(), own_buffer.memory.get(), CL_FALSE,
             flags, 0, own_buffer.bytes, 0, nullptr, nullptr);
  return own_buffer.mapped;
}

void Queue::unmap(sdk::Buffer& buffer) {
  Buffer& own_buffer = own(buffer);
  if (own_buffer.pinned_at != nullptr) return;
  check(clEnqueueUnmapMemObject(handle(), own_buffer.memory.get(), own_buffer.mapped, 0, nullptr,
                                nullptr),
        "clEnqueueUnmapMemObject");
  own_buffer.mapped = nullptr;
}

void Queue::take_from_host(const Buffer& buffer) {
  if (buffer.pinned_at == nullptr) return;
  check(
      clEnqueueUnmapMemObject(handle(), buffer.memory.get(), buffer.pinned_at, 0, nullptr, nullptr),
      "clEnqueueUnmapMemObject");
}

void Queue::return_to_host(const Buffer& buffer) {
  if (buffer.pinned_at == nullptr) return;
  const void* address =
      create("clEnqueueMapBuffer", clEnqueueMapBuffer, handle(), buffer.memory.get(), CL_FALSE,
             CL_MAP_READ | CL_MAP_WRITE, 0, buffer.bytes, 0, nullptr, nullptr);
  if (address != buffer.pinned_at) {
    throw sdk::Failure(TANDEM_DEVICE_LOST,
                       "the driver has moved a mapped tensor; set the option zero_copy=false");
  }
}

}  // namespace tandem::opencl
