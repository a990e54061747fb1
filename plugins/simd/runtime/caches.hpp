// The size of the processor's caches, from which the sizes of blocks follow.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace tandem::simd {

/// One core's share of its L2 cache, from its folder in /sys/devices/system/cpu.
std::optional<std::size_t> l2_bytes_of(const std::filesystem::path& core);

/// How many floats a core's L2 cache holds. Where cores differ, it is the smaller kind's.
std::size_t l2_floats();

}  // namespace tandem::simd
