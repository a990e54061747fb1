#include "backends/memory_ledger.hpp"

namespace tandem::backends {

std::uint64_t MemoryLedger::left() const {
  const std::lock_guard lock(mutex_);
  return limit_ - used_;
}

bool MemoryLedger::enter(const Weights& weights, std::uint64_t other_bytes) {
  const std::lock_guard lock(mutex_);
  std::uint64_t added = other_bytes;
  for (const auto& [id, bytes] : weights) added += weights_.contains(id) ? 0 : bytes;
  if (added > limit_ - used_) return false;
  used_ += added;
  for (const auto& [id, bytes] : weights)
    ++weights_.try_emplace(id, Entry{bytes}).first->second.holders;
  return true;
}

void MemoryLedger::remove(const Weights& weights, std::uint64_t other_bytes) {
  const std::lock_guard lock(mutex_);
  used_ -= other_bytes;
  for (const auto& weight : weights) {
    const auto entry = weights_.find(weight.first);
    if (--entry->second.holders != 0) continue;
    used_ -= entry->second.bytes;
    weights_.erase(entry);
  }
}

}  // namespace tandem::backends
