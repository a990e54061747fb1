#include "base/memory_limit.hpp"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>

#include "base/fail.hpp"

namespace tandem {
namespace {

/// Empty for a missing file, and for "max".
std::optional<std::uint64_t> bytes_stated_in(const std::filesystem::path& file) {
  std::uint64_t bytes = 0;
  return std::ifstream(file) >> bytes ? std::optional(bytes) : std::nullopt;
}

}  // namespace

MemoryLimit memory_limit(const std::filesystem::path& membership,
                         const std::filesystem::path& groups) {
  struct sysinfo machine{};
  sysinfo(&machine);
  const std::uint64_t swap = std::uint64_t{machine.totalswap} * machine.mem_unit;
  MemoryLimit tightest{std::uint64_t{machine.totalram} * machine.mem_unit + swap, "the machine"};
  const auto tighten = [&](std::optional<std::uint64_t> bytes, std::string_view source) {
    if (bytes && *bytes < tightest.bytes) tightest = {*bytes, source};
  };
  for (const std::filesystem::path& folder : control_group_folders(membership, groups)) {
    // Version 2 limits swap on its own, and version 1 together with memory.
    const auto own_swap =
        std::min(swap, bytes_stated_in(folder / "memory.swap.max").value_or(swap));
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (const auto bytes = bytes_stated_in(folder / name))
        tighten(*bytes + own_swap, "the container");
    }
    tighten(bytes_stated_in(folder / "memory.memsw.limit_in_bytes"), "the container");
  }
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) tighten(limit.rlim_cur, "ulimit");
  }
  return tightest;
}

void require_memory(std::uint64_t bytes, std::string_view purpose) {
  if (bytes < kLargeBytes) return;
  if (const MemoryLimit limit = memory_limit(); bytes > limit.bytes) {
    fail("out of memory: {} MiB are needed for {}, but {} allows {} MiB", bytes >> 20, purpose,
         limit.source, limit.bytes >> 20);
  }
}

std::uint64_t allocated_bytes() {
  // The sixth number counts the private, writable pages.
  std::array<std::uint64_t, 6> pages{};
  std::ifstream numbers("/proc/self/statm");
  for (std::uint64_t& count : pages) numbers >> count;
  return pages.back() * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace tandem
