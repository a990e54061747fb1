// Drivers that are installed but cannot load.
#pragma once

#include <string>
#include <tandem/sdk/failure.hpp>
#include <tandem/sdk/host.hpp>
#include <vector>

namespace tandem::gpu {

/// Takes the loader's reasons. If no other driver has a device, they are why the plugin cannot
/// start, and this throws sdk::Unsupported.
inline void report_broken_drivers(const std::vector<std::string>& reasons, bool has_devices,
                                  const sdk::Host& host) {
  if (reasons.empty()) return;
  std::string message = "an installed driver cannot load: ";
  for (const std::string& reason : reasons) {
    message.append(&reason == reasons.data() ? "" : "; ").append(reason);
  }
  if (!has_devices) throw sdk::Unsupported(message);
  host.log(TANDEM_LOG_WARNING, message);
}

}  // namespace tandem::gpu
