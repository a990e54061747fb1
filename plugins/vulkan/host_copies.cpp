#include "host_copies.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tandem::vulkan {

void HostCopies::note_use(const Range& range, std::uint64_t ticket) {
  if (range.mapped == nullptr) return;
  const std::lock_guard lock(mutex_);
  uses_.push_back({range.mapped, ticket});
}

bool HostCopies::try_write(const Range& range, const void* source, std::size_t bytes) {
  if (const std::lock_guard lock(mutex_); std::ranges::count(uses_, range.mapped, &Use::mapped) > 0)
    return false;
  // The rest of the last cache line is flushed too, and so must not be stale.
  const std::size_t rest = bytes % kBlockAlignment;
  invalidate(context_, range.from(bytes - rest), rest);
  std::memcpy(range.mapped, source, bytes);
  flush(context_, range, bytes);
  return true;
}

void HostCopies::read_later(Block block, void* destination, std::size_t bytes,
                            std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  reads_.push_back({std::move(block), destination, bytes, ticket});
}

bool HostCopies::is_awaited(const void* address, std::size_t bytes) const {
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(reads_, [&](const Read& read) {
    const auto overlaps = [&](const void* side) {
      const auto other = reinterpret_cast<std::uintptr_t>(side);
      return side != nullptr && other < begin + bytes && begin < other + read.bytes;
    };
    return overlaps(read.block->mapped) || overlaps(read.destination);
  });
}

void HostCopies::retire(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto is_over = [&](const auto& entry) { return entry.ticket <= ticket; };
  for (const Read& read : reads_) {
    if (!is_over(read)) break;
    invalidate(context_, *read.block, read.bytes);
    if (read.destination != nullptr) std::memcpy(read.destination, read.block->mapped, read.bytes);
  }
  std::erase_if(reads_, is_over);
  std::erase_if(uses_, is_over);
}

}  // namespace tandem::vulkan
