// Telling a processor's big cores from its little ones.
#pragma once

#include <filesystem>

#include "base/cores.hpp"

namespace tandem {

/// Both are empty if the cores are alike.
struct CoreKinds {
  Cores big;
  Cores little;
};

/// /sys/devices/system/cpu, or the made-up tree that a test names in TANDEM_TEST_CPU_FOLDER.
std::filesystem::path cpu_folder();

/// Divides the cores at the widest gap between their capacities, so the middle one of three
/// clusters joins the nearer. Where those show none, it goes by their top frequencies, and then
/// their caches.
CoreKinds core_kinds(const Cores& cores, const std::filesystem::path& folder = cpu_folder());

}  // namespace tandem
