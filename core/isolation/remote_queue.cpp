#include "isolation/remote_queue.hpp"

#include <algorithm>
#include <cstring>

namespace tandem::isolation {

RemoteQueue::RemoteQueue(const OpenDevice& device)
    : queue_(device->process, Message::of(Call::kCreateQueue, device->handle),
             Call::kDestroyQueue) {
  if (handle() == nullptr) throw sdk::Failure(TANDEM_FAILED, "it has its own memory but no queue");
}

void RemoteQueue::add(const Message& command) {
  commands_.bytes.insert(commands_.bytes.end(), command.bytes.begin(), command.bytes.end());
}

std::byte* RemoteQueue::stage(std::size_t bytes, void* destination) {
  const std::lock_guard lock(mutex_);
  const auto unused = std::ranges::find_if(staging_, [&](const Staging& staging) {
    return staging.ticket == 0 && staging.capacity >= bytes;
  });
  if (unused != staging_.end()) {
    staging_.splice(staging_.end(), staging_, unused);
  } else {
    staging_.push_back({process().share(bytes), bytes});
  }
  Staging& staging = staging_.back();
  staging.ticket = next_ticket_;
  staging.destination = destination;
  staging.bytes = bytes;
  return staging.block.get();
}

void RemoteQueue::write(const RemoteBuffer& buffer, const void* source, std::size_t bytes) {
  void* there = process().address_in_child(source, bytes);
  if (there == nullptr) {
    there = process().address_in_child(std::memcpy(stage(bytes, nullptr), source, bytes), bytes);
  }
  commands_.put(Call::kWrite, handle(), buffer.within(process()), there, bytes);
}

void RemoteQueue::read(const RemoteBuffer& buffer, void* destination, std::size_t bytes) {
  void* there = process().address_in_child(destination, bytes);
  if (there == nullptr) there = process().address_in_child(stage(bytes, destination), bytes);
  commands_.put(Call::kRead, handle(), buffer.within(process()), there, bytes);
}

Message RemoteQueue::call_or_stick(const Message& request, const CallExtras& extras) {
  try {
    return process().call(request, extras);
  } catch (const sdk::Failure& failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_ && failure.status() != TANDEM_TIMED_OUT) failure_ = failure;
    throw;
  }
}

Message RemoteQueue::flush(const Message& last) {
  add(last);
  return call_or_stick(std::exchange(commands_, {}));
}

std::uint64_t RemoteQueue::signal() {
  const auto childs_ticket = flush(Message::of(Call::kSignal, handle())).get<std::uint64_t>();
  const std::lock_guard lock(mutex_);
  childs_tickets_.emplace(next_ticket_, childs_ticket);
  return next_ticket_++;
}

void RemoteQueue::wait(std::uint64_t ticket, std::uint64_t timeout_ns) {
  std::unique_lock lock(mutex_);
  if (failure_) throw sdk::Failure(*failure_);
  const auto found = childs_tickets_.find(ticket);
  if (found == childs_tickets_.end()) return;  // A later one has been waited for.
  const Message request = Message::of(Call::kWait, handle(), found->second, timeout_ns);
  lock.unlock();
  call_or_stick(request,
                {.more_seconds = timeout_ns == TANDEM_WAIT_FOREVER ? 0 : timeout_ns / 1e9});
  lock.lock();
  childs_tickets_.erase(childs_tickets_.begin(), childs_tickets_.upper_bound(ticket));
  for (Staging& staging : staging_) {
    if (staging.ticket == 0 || staging.ticket > ticket) continue;
    if (staging.destination != nullptr) {
      std::memcpy(staging.destination, staging.block.get(), staging.bytes);
    }
    staging.ticket = 0;
  }
}

}  // namespace tandem::isolation
