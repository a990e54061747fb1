// The memory that a plugin holds on a device, against the device's limit and the user's.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <tandem/sdk/failure.hpp>

namespace tandem::gpu {

/// Gives its bytes back with its last owner.
using MemoryCharge = std::shared_ptr<void>;

/// Drivers may allocate only at first use, or from the host's memory until a process is killed, so
/// their own failures come too late. Safe from several threads.
class MemoryAccount {
 public:
  /// 0 if the driver states no size.
  explicit MemoryAccount(std::uint64_t device_bytes)
      : own_limit_(device_bytes == 0 ? UINT64_MAX : device_bytes), limit_(own_limit_) {}

  std::uint64_t limit() const { return limit_; }
  /// Gives the bytes that are left.
  std::uint64_t set_limit(std::uint64_t most) {
    const std::uint64_t bytes = limit_ = std::min(most, own_limit_);
    return bytes - std::min<std::uint64_t>(bytes, *used_);
  }

  MemoryCharge charge(std::uint64_t bytes) const {
    const std::uint64_t before = used_->fetch_add(bytes);
    MemoryCharge charged(used_.get(), [used = used_, bytes](void*) { *used -= bytes; });
    if (before + bytes <= limit_) return charged;
    throw sdk::Failure(TANDEM_OUT_OF_MEMORY,
                       "out of memory: " + std::to_string(bytes) + " bytes are needed beside " +
                           std::to_string(before) + ", and its limit is " + std::to_string(limit_));
  }

 private:
  const std::uint64_t own_limit_;
  std::atomic<std::uint64_t> limit_;
  const std::shared_ptr<std::atomic<std::uint64_t>> used_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
};

}  // namespace tandem::gpu
