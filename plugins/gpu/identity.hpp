#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tandem::gpu {

/// A chip's UUID as TandemDeviceInfo::hardware. Every API must spell it alike, or the planner would
/// count the chip twice.
inline std::string identity(std::span<const std::uint8_t, 16> uuid) {
  std::string text;
  for (const unsigned byte : uuid) {
    text += "0123456789abcdef"[byte / 16];
    text += "0123456789abcdef"[byte % 16];
  }
  return text;
}

}  // namespace tandem::gpu
