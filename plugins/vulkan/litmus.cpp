#include "litmus.hpp"

#include <array>
#include <cstring>

namespace tandem::vulkan {
namespace {

constexpr int kLitmusLevels = 256;
constexpr int kCountersInALine = 32;

/// The levels take turns with the two halves of the arena, which starts with the message 0.
gpu::LaunchPlan litmus_plan(int groups) {
  const int chunks = groups * kLitmusKernel.threads;
  gpu::Launch launch{.kernel = kLitmusKernel, .groups = kLitmusLevels * groups, .output = 0};
  for (int level = 0; level < kLitmusLevels; ++level) {
    gpu::Job& job = launch.jobs.emplace_back();
    job.first_group = level * groups;
    job.rows = groups;
    job.depth = level;
    job.columns = level + 1;
    job.operands[gpu::kSource].offset = level % 2 * chunks;
    job.operands[gpu::kTarget].offset = (level + 1) % 2 * chunks;
    job.awaited_counter = level * kCountersInALine;
    job.awaited_count = level > 0 ? groups : 0;
    job.level_counter = (level + 1) * kCountersInALine;
  }
  return {.launches = {launch},
          .arena_bytes = std::size_t{2} * chunks * 16,
          .counters = std::size_t{kLitmusLevels + 1} * kCountersInALine};
}

bool reads_nothing_stale(gpu::Workbench& workbench) {
  // Few enough that the next level starts, and reads too early, while this one runs.
  const gpu::LaunchPlan plan = litmus_plan(2 * workbench.limits().compute_units);
  std::array<int, 2> counts{};
  gpu::Spaces memory;
  memory[gpu::kArena].resize(plan.arena_bytes);
  memory[gpu::kOutput].resize(sizeof counts);
  workbench.build(kLitmusKernel, std::nullopt);
  workbench.run(plan, memory);
  std::memcpy(counts.data(), memory[gpu::kOutput].data(), sizeof counts);
  return counts == std::array{plan.launches[0].groups, 0};
}

}  // namespace

bool passes_litmus_test(gpu::Workbench& workbench, const sdk::Host& host, bool use_cache) {
  const std::string key = "litmus 1\n" + workbench.cache_key(kLitmusKernel);
  std::optional<std::string> verdict = use_cache ? host.cache_load(key) : std::nullopt;
  if (!verdict) {
    verdict = reads_nothing_stale(workbench) ? "passed" : "failed";
    host.log(TANDEM_LOG_DEBUG, "ran the litmus test of chains");
    if (use_cache) host.cache_store(key, *verdict);
  }
  const bool passed = verdict == "passed";
  host.log(TANDEM_LOG_DEBUG, passed ? "chains leave out their acquire fences"
                                    : "chains keep their acquire fences, which the driver needs");
  return passed;
}

}  // namespace tandem::vulkan
