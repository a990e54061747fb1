#include "queue.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <new>

namespace tandem::vulkan {
namespace {

constexpr VkSemaphoreTypeCreateInfo kTimeline{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                              VK_SEMAPHORE_TYPE_TIMELINE};

/// Not counting those that are parts of a run.
constexpr std::ptrdiff_t kKeptRecordings = 16;
/// Being woken by a driver takes up to 0.1 ms, which matters only to a short wait.
constexpr std::uint64_t kLongestPollNs = 5'000'000;
/// With several threads asleep at once, NVIDIA's driver 580 can fail to wake any of them.
constexpr std::uint64_t kLongestSleepNs = 2'000'000;

const Range& range_of(sdk::Buffer& buffer) { return *static_cast<Buffer&>(buffer).block; }

std::shared_ptr<std::byte> ordinary_memory(std::size_t bytes) {
  static constexpr std::align_val_t kAlignment{kBlockAlignment};
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
}

}  // namespace

Queue::Queue(Context& context, const Pipelines& pipelines, Pool& pinned)
    : context_(context),
      pipelines_(pipelines),
      lane_(context.next_lane()),
      pinned_(pinned),
      timeline_("vkCreateSemaphore", vkCreateSemaphore, context.device(),
                VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &kTimeline}),
      staging_([&pinned](std::size_t bytes) {
        const Block block = pinned.allocate(bytes);
        return gpu::Staging::Block(block, block->mapped);
      }),
      host_copies_(context) {}

Queue::~Queue() { await(next_ticket_ - 1, TANDEM_WAIT_FOREVER); }

void Queue::add(const Key& key, Recorder record) {
  gathered_key_.push_back(key.size());
  gathered_key_.insert(gathered_key_.end(), key.begin(), key.end());
  gathered_.push_back(std::move(record));
}

VkCommandBuffer Queue::recording(bool is_part) {
  const std::vector<Recorder> recorders = std::exchange(gathered_, {});
  Key key = std::exchange(gathered_key_, {});
  auto found = std::ranges::find_if(recordings_, [&](const Recording& kept) {
    return kept.ticket <= reached_ && kept.key == key;
  });
  if (found == recordings_.end()) {
    const bool replaces =
        std::ranges::count(recordings_, false, &Recording::is_part) >= kKeptRecordings &&
        recordings_.front().ticket <= reached_;
    found = replaces ? recordings_.begin() : recordings_.emplace(found, context_, pipelines_);
    found->key.clear();
    found->commands.begin();
    for (const Recorder& record : recorders) {
      if (&record != recorders.data()) found->commands.barrier();
      record(found->commands);
    }
    found->commands.end();
    found->key = std::move(key);
  }
  found->ticket = next_ticket_;
  found->is_part = is_part;
  recordings_.splice(recordings_.end(), recordings_, found);
  return found->commands.handle();
}

std::uint64_t Queue::submit(bool is_part) {
  VkCommandBuffer commands = gathered_.empty() ? nullptr : recording(is_part);
  const VkTimelineSemaphoreSubmitInfo values{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &next_ticket_};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &values,
                          .commandBufferCount = commands != nullptr ? 1U : 0U,
                          .pCommandBuffers = &commands,
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline_.get()};
  const std::lock_guard lock(lane_.mutex);
  const VkResult result = vkQueueSubmit(lane_.queue, 1, &info, VK_NULL_HANDLE);
  if (result != VK_SUCCESS) failure_ = result;
  check(result, "vkQueueSubmit");
  return next_ticket_++;
}

VkResult Queue::await(std::uint64_t ticket, std::uint64_t timeout_ns) const {
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &timeline_.get(),
                                 .pValues = &ticket};
  // A chip that shares the host's memory also shares its power, and is seldom done so soon.
  const bool polls =
      context_.hardware().properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  for (const auto start = std::chrono::steady_clock::now();;) {
    std::uint64_t value = 0;
    VkResult result =
        context_.functions().get_semaphore_value(context_.device(), timeline_.get(), &value);
    if (result != VK_SUCCESS || value >= ticket) return result;
    const std::uint64_t waited_ns =
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    if (waited_ns >= timeout_ns) return VK_TIMEOUT;
    if (polls && waited_ns < kLongestPollNs) continue;
    result = context_.functions().wait_for_semaphores(
        context_.device(), &info, std::min(timeout_ns - waited_ns, kLongestSleepNs));
    if (result != VK_TIMEOUT) return result;
  }
}

bool Queue::wait(std::uint64_t ticket, std::uint64_t timeout_ns) {
  const VkResult result = await(ticket, timeout_ns);
  if (result == VK_TIMEOUT) return false;
  if (result != VK_SUCCESS) failure_ = result;
  check(failure_, "waiting for the queue");
  staging_.retire(ticket);
  host_copies_.retire(ticket);
  reached_ = ticket;
  return true;
}

void Queue::copy(const Range& from, const Range& to, std::size_t bytes) {
  add({from.slab, from.offset, to.slab, to.offset, bytes},
      [=](Commands& commands) { commands.copy(from, to, bytes); });
}

void Queue::send(const Range& to, const void* source, std::size_t bytes) {
  if (!pinned_.find(source, bytes)) {
    if (staging_.is_awaited(source, bytes)) finish();
    source = std::memcpy(staging_.take(bytes, nullptr, next_ticket_), source, bytes);
  }
  copy(pinned_.find(source, bytes).value(), to, bytes);
  note_use(to);
}

void Queue::prepare_to_write(const Range& range) {
  if (range.mapped != nullptr && host_copies_.is_awaited(range.mapped, range.bytes)) finish();
}

void Queue::write(sdk::Buffer& buffer, const void* source, std::size_t bytes) {
  const Range& to = range_of(buffer);
  if (to.mapped != nullptr) {
    prepare_to_write(to);
    if (host_copies_.is_awaited(source, bytes)) finish();
    if (host_copies_.try_write(to, source, bytes)) return;
  }
  send(to, source, bytes);
}

void Queue::read(sdk::Buffer& buffer, void* destination, std::size_t bytes) {
  const Block& from = static_cast<Buffer&>(buffer).block;
  if (from->mapped != nullptr)
    return host_copies_.read_later(from, destination, bytes, next_ticket_);
  if (!pinned_.find(destination, bytes))
    destination = staging_.take(bytes, destination, next_ticket_);
  copy(*from, pinned_.find(destination, bytes).value(), bytes);
}

void Queue::copy(sdk::Buffer& source, std::size_t source_offset, sdk::Buffer& target,
                 std::size_t target_offset, std::size_t bytes) {
  const Range& from = range_of(source);
  const Range& to = range_of(target);
  prepare_to_write(to);
  copy(from.from(source_offset), to.from(target_offset), bytes);
  note_use(from);
  note_use(to);
}

void* Queue::map(sdk::Buffer& buffer, std::int32_t access) {
  auto& mapped = static_cast<Buffer&>(buffer);
  const Range& range = *mapped.block;
  if (range.mapped == nullptr) throw sdk::Unsupported("the device has memory of its own");
  if (context_.hardware().host_memory == HostMemory::kUncached && !mapped.stand_in)
    mapped.stand_in = ordinary_memory(range.bytes);
  mapped.is_mapped_for_writing = access != TANDEM_ACCESS_READ;
  if (access != TANDEM_ACCESS_WRITE)
    host_copies_.read_later(mapped.block, mapped.stand_in.get(), range.bytes, next_ticket_);
  return mapped.stand_in ? mapped.stand_in.get() : range.mapped;
}

void Queue::unmap(sdk::Buffer& buffer) {
  auto& mapped = static_cast<Buffer&>(buffer);
  if (!std::exchange(mapped.is_mapped_for_writing, false)) return;
  if (mapped.stand_in) return write(buffer, mapped.stand_in.get(), mapped.block->bytes);
  flush(context_, *mapped.block, mapped.block->bytes);
}

}  // namespace tandem::vulkan
