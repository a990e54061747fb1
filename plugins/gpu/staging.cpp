#include "gpu/staging.hpp"

#include <algorithm>
#include <cstring>

namespace tandem::gpu {

std::byte* Staging::take(std::size_t bytes, void* destination, std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto unused = std::ranges::find_if(
      slots_, [&](const Slot& slot) { return slot.ticket == 0 && slot.capacity >= bytes; });
  if (unused != slots_.end()) {
    slots_.splice(slots_.end(), slots_, unused);
  } else {
    // It takes the place of a smaller one, so that growing shapes leave no trail of blocks.
    const auto smaller = std::ranges::find(slots_, std::uint64_t{0}, &Slot::ticket);
    if (smaller != slots_.end()) slots_.erase(smaller);
    slots_.push_back({allocate_(bytes), bytes});
  }
  Slot& slot = slots_.back();
  slot.ticket = ticket;
  slot.destination = destination;
  slot.bytes = bytes;
  return slot.block.get();
}

void Staging::retire(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.ticket == 0 || slot.ticket > ticket) continue;
    if (slot.destination != nullptr) std::memcpy(slot.destination, slot.block.get(), slot.bytes);
    slot.ticket = 0;
  }
}

bool Staging::is_awaited(const void* address, std::size_t bytes) const {
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(slots_, [&](const Slot& slot) {
    const auto other = reinterpret_cast<std::uintptr_t>(slot.destination);
    return slot.ticket != 0 && other < begin + bytes && begin < other + slot.bytes;
  });
}

}  // namespace tandem::gpu
