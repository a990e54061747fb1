#include "simd/runtime/caches.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <string>
#include <vector>

namespace tandem::simd {
namespace {

template <class T>
T first_word_in(const std::filesystem::path& file) {
  T word{};
  std::ifstream(file) >> word;
  return word;
}

/// The file has a mask in hexadecimal, with commas.
std::size_t processors_in(const std::filesystem::path& file) {
  int count = 0;
  for (const char digit : first_word_in<std::string>(file)) {
    if (digit != ',')
      count += std::popcount(static_cast<unsigned>(digit <= '9' ? digit - '0' : digit - 'a' + 10));
  }
  return std::max(count, 1);
}

}  // namespace

std::optional<std::size_t> l2_bytes_of(const std::filesystem::path& core) {
  constexpr int kMostCaches = 4;
  for (int index = 1; index < kMostCaches; ++index) {
    const std::filesystem::path cache = core / "cache" / ("index" + std::to_string(index));
    if (first_word_in<int>(cache / "level") != 2) continue;
    const auto kibibytes = first_word_in<std::size_t>(cache / "size");
    if (kibibytes == 0) break;
    // A cluster of small cores has one L2 cache.
    const std::size_t cores =
        processors_in(cache / "shared_cpu_map") / processors_in(core / "topology/thread_siblings");
    return (kibibytes << 10) / std::max<std::size_t>(cores, 1);
  }
  return std::nullopt;
}

std::size_t l2_floats() {
  static const std::size_t kFloats = [] {
    cpu_set_t mask{};
    sched_getaffinity(getpid(), sizeof mask, &mask);
    std::vector<int> allowed;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &mask)) allowed.push_back(core);
    }
    // The blocks were tuned for these sizes. Many Arm machines do not state theirs.
    constexpr std::size_t kLeastBytes = 512 << 10;
    constexpr std::size_t kUsualBytes = 1 << 20;
    constexpr std::size_t kMostBytes = 2 << 20;
    const auto bytes_of = [&](int core) {
      return l2_bytes_of("/sys/devices/system/cpu/cpu" + std::to_string(core))
          .value_or(kUsualBytes);
    };
    // Cores are numbered kind by kind, and asking each of many would take milliseconds.
    const std::size_t bytes = allowed.empty()
                                  ? kUsualBytes
                                  : std::min(bytes_of(allowed.front()), bytes_of(allowed.back()));
    return std::clamp(bytes, kLeastBytes, kMostBytes) / sizeof(float);
  }();
  return kFloats;
}

}  // namespace tandem::simd
