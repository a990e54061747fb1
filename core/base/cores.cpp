#include "base/cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <set>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// Version 2 of control groups has both numbers in one file. No limit reads "max" or -1.
std::optional<unsigned> limit_in(const fs::path& folder) {
  long long quota = 0;
  long long period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounded down: a thread that is throttled in mid-layer stalls all the others.
  return static_cast<unsigned>(std::max(quota / period, 1LL));
}

}  // namespace

Cores parse_cores(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  const char* next = compact.data();
  const char* const end = next + compact.size();
  const auto require = [&](bool is_right) {
    if (!is_right) fail("expected core numbers as in '0-3,6', but found '{}'", text);
  };
  const auto number = [&] {
    unsigned core = 0;
    const auto parsed = std::from_chars(next, end, core);
    require(parsed.ec == std::errc{} && core < CPU_SETSIZE);
    next = parsed.ptr;
    return core;
  };
  const auto skip = [&](char mark) {
    const bool is_there = next != end && *next == mark;
    if (is_there) ++next;
    return is_there;
  };

  std::set<unsigned> cores;
  do {
    const unsigned first = number();
    const unsigned last = skip('-') ? number() : first;
    require(first <= last);
    for (unsigned core = first; core <= last; ++core) cores.insert(core);
  } while (skip(','));
  require(next == end);
  return {cores.begin(), cores.end()};
}

std::string cores_text(const Cores& cores) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(cores[first])
                                 : fmt::format("{}-{}", cores[first], cores[last]));
  }
  return join(runs, ",");
}

Cores allowed_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof mask, &mask) != 0) fail("cannot read the affinity mask");
  Cores cores;
  for (unsigned core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

void bind_this_thread(const Cores& cores) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const unsigned core : cores) CPU_SET(core, &mask);
  if (sched_setaffinity(0, sizeof mask, &mask) != 0) {
    log_warning(fmt::format("cannot bind a thread to cores {}", cores_text(cores)));
  }
}

std::optional<unsigned> container_core_limit(const fs::path& membership, const fs::path& groups) {
  std::optional<unsigned> tightest;
  for (const fs::path& folder : control_group_folders(membership, groups)) {
    if (const auto limit = limit_in(folder)) tightest = std::min(*limit, tightest.value_or(*limit));
  }
  return tightest;
}

}  // namespace tandem
