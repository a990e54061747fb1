// Hashes for cache keys and checksums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tandem {

/// 128 bits in hexadecimal.
std::string digest(std::span<const std::byte> bytes);
std::string digest(std::string_view text);
std::uint64_t hash64(std::string_view text);

}  // namespace tandem
