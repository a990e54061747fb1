#include "queue.hpp"

#include <cstring>

namespace tandem::vulkan {
namespace {

constexpr VkSemaphoreTypeCreateInfo kTimeline{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                              VK_SEMAPHORE_TYPE_TIMELINE};

const Range& range_of(sdk::Buffer& buffer) { return *static_cast<Buffer&>(buffer).block; }

}  // namespace

Queue::Queue(Context& context, Pool& pinned)
    : context_(context),
      lane_(context.next_lane()),
      pinned_(pinned),
      timeline_("vkCreateSemaphore", vkCreateSemaphore, context.device(),
                VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &kTimeline}),
      staging_([&pinned](std::size_t bytes) {
        const Block block = pinned.allocate(bytes);
        return gpu::Staging::Block(block, block->mapped);
      }) {}

Queue::~Queue() { await(next_ticket_ - 1, TANDEM_WAIT_FOREVER); }

std::uint64_t Queue::signal() {
  const VkTimelineSemaphoreSubmitInfo values{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &next_ticket_};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &values,
                          .commandBufferCount = static_cast<std::uint32_t>(gathered_.size()),
                          .pCommandBuffers = gathered_.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline_.get()};
  const std::lock_guard lock(lane_.mutex);
  const VkResult result = vkQueueSubmit(lane_.queue, 1, &info, VK_NULL_HANDLE);
  gathered_.clear();
  if (result != VK_SUCCESS) failure_ = result;
  check(result, "vkQueueSubmit");
  return next_ticket_++;
}

VkResult Queue::await(std::uint64_t ticket, std::uint64_t timeout_ns) const {
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &timeline_.get(),
                                 .pValues = &ticket};
  return vkWaitSemaphores(context_.device(), &info, timeout_ns);
}

bool Queue::wait(std::uint64_t ticket, std::uint64_t timeout_ns) {
  const VkResult result = await(ticket, timeout_ns);
  if (result == VK_TIMEOUT) return false;
  if (result != VK_SUCCESS) failure_ = result;
  check(failure_, "waiting for the queue");
  staging_.retire(ticket);
  reached_ = ticket;
  return true;
}

void Queue::copy(const Range& from, const Range& to, std::size_t bytes) {
  if (!transfers_.empty() && transfers_.front().ticket <= reached_) {
    transfers_.splice(transfers_.end(), transfers_, transfers_.begin());
  } else {
    transfers_.emplace_back(context_);
  }
  auto& [commands, ticket] = transfers_.back();
  ticket = next_ticket_;
  commands.begin();
  commands.copy(from, to, bytes);
  commands.end();
  add(commands);
}

void Queue::write(sdk::Buffer& buffer, const void* source, std::size_t bytes) {
  if (!pinned_.find(source, bytes)) {
    if (staging_.is_awaited(source, bytes)) finish();
    source = std::memcpy(staging_.take(bytes, nullptr, next_ticket_), source, bytes);
  }
  copy(pinned_.find(source, bytes).value(), range_of(buffer), bytes);
}

void Queue::read(sdk::Buffer& buffer, void* destination, std::size_t bytes) {
  if (!pinned_.find(destination, bytes))
    destination = staging_.take(bytes, destination, next_ticket_);
  copy(range_of(buffer), pinned_.find(destination, bytes).value(), bytes);
}

void* Queue::map(sdk::Buffer& buffer, std::int32_t /*access*/) {
  if (range_of(buffer).mapped == nullptr)
    throw sdk::Unsupported("the device has memory of its own");
  return range_of(buffer).mapped;
}

}  // namespace tandem::vulkan
