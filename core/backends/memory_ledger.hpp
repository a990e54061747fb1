// The user's limit on a device's memory, and the estimates that count against it.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

namespace tandem::backends {

/// Safe from several threads.
class MemoryLedger {
 public:
  static constexpr std::uint64_t kNoLimit = UINT64_MAX;
  /// Bytes by constant id. A device holds each constant once for all its programs.
  using Weights = std::map<std::uint64_t, std::uint64_t>;

  void set_limit(std::uint64_t bytes) { limit_ = bytes; }
  std::uint64_t limit() const { return limit_; }
  std::uint64_t left() const;

  /// False, and nothing is entered, if that would pass the limit.
  bool enter(const Weights& weights, std::uint64_t other_bytes);
  void remove(const Weights& weights, std::uint64_t other_bytes);

 private:
  struct Entry {
    std::uint64_t bytes = 0;
    unsigned holders = 0;
  };

  std::atomic<std::uint64_t> limit_ = kNoLimit;
  mutable std::mutex mutex_;
  std::uint64_t used_ = 0;
  std::map<std::uint64_t, Entry> weights_;
};

}  // namespace tandem::backends
