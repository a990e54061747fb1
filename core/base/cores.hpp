// The processor cores that this process may use.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/control_groups.hpp"

namespace tandem {

/// Core numbers, ascending.
using Cores = std::vector<unsigned>;

/// From "0-3,6", as taskset takes it.
Cores parse_cores(std::string_view text);
std::string cores_text(const Cores& cores);

/// Those in the process's affinity mask.
Cores allowed_cores();
void bind_this_thread(const Cores& cores);

/// The whole cores' worth of time that a container allows, if it sets a limit.
std::optional<unsigned> container_core_limit(
    const std::filesystem::path& membership = kOwnControlGroups,
    const std::filesystem::path& groups = kControlGroupRoot);

}  // namespace tandem
