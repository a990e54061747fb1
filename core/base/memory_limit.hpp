// How much memory the process may have. Linux grants more than that, and kills the process once the
// pages are touched, so large needs are compared with the limit beforehand.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/control_groups.hpp"

namespace tandem {

/// Below this size, a need is not worth the time that it takes to read the limits. From it on,
/// a tensor is mapped, since the C library would keep several such blocks after they are freed.
constexpr std::uint64_t kLargeBytes = std::uint64_t{16} << 20;

struct MemoryLimit {
  std::uint64_t bytes = 0;
  std::string_view source;  ///< Who sets it, as the subject of a sentence.
};

/// The tightest of the machine's memory, a container's limit and `ulimit`. Swap space counts.
MemoryLimit memory_limit(const std::filesystem::path& membership = kOwnControlGroups,
                         const std::filesystem::path& groups = kControlGroupRoot);

/// Throws "out of memory" if `bytes` are more than the limit. `purpose` completes "needed for".
void require_memory(std::uint64_t bytes, std::string_view purpose);

/// What the process has allocated, whether or not it has touched it.
std::uint64_t allocated_bytes();

}  // namespace tandem
