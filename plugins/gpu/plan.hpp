// A partition as launches over one arena: all that a GPU API needs to run it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tandem/sdk/failure.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// Constants, end to end.
struct ConstantBlock {
  /// Returns its offset.
  std::size_t add(const Storage& storage);

  std::string key;  ///< Equal keys mean equal bytes.
  std::size_t bytes = 0;
  std::vector<std::pair<std::size_t, Storage>> parts;  ///< With their offsets.
};

/// The most bytes in a block. A kernel's offsets have 31 bits.
inline std::size_t constant_room(const Limits& limits) {
  return std::min(limits.max_buffer_bytes, std::size_t{1} << 31);
}

/// Where each constant lies, by its key, in one block that serves every launch.
using ConstantOffsets = std::unordered_map<std::string, std::size_t>;

/// A look-up whose indices may be out of range. It gives zeros for those, and marks its counter.
struct IndexCheck {
  std::string layer;
  int extent;
  int counter;
};

struct Launch {
  /// Appends the jobs and, for a chained launch, then the index of each work-group's job.
  void write_job_table(std::vector<std::byte>& table) const;
  /// As profiles have it.
  std::string method() const;

  Kernel kernel;
  std::vector<Job> jobs;
  int groups = 0;
  bool waits = true;  ///< If not, it may run beside the launches since the last that does.
  int input = -1;     ///< Which of the partition's, if any.
  int output = -1;
  ConstantBlock constants;
  std::vector<std::uint32_t> nodes;
  Kind first_kind = Kind::kMap;
  int splits = 1;  ///< Of its first level.
  int levels = 1;
};

struct LaunchPlan {
  /// How many bytes of the counters the checks need, if there are any.
  std::size_t checked_bytes() const;
  /// From a copy of those bytes.
  std::optional<sdk::Failure> index_failure(const std::byte* counted) const;

  std::vector<Launch> launches;
  std::vector<std::byte> arena_head;              ///< Tables, which the arena must start with.
  std::vector<std::size_t> cache_length_offsets;  ///< In that.
  std::size_t arena_bytes = 0;
  std::size_t edge_bytes = 0;  ///< Of the largest input or output.
  std::size_t counters = 0;    ///< Integers that are zero before the first run.
  std::vector<IndexCheck> checks;
  std::size_t checked_launches = 0;  ///< All the checks are in so many of the first launches.
};

/// Puts each step of the list in the earliest batch that it can join.
std::vector<Batch> batch_steps(std::vector<Step> list, const Steps& steps, const Limits& limits);
/// Gives each step a batch of its own, in the batches for which `must_part` is true.
void part_batches(std::vector<Batch>& batches, const std::function<bool(const Batch&)>& must_part);

/// A batch, and how it is to be computed.
struct Level {
  const Batch* batch;
  Variant variant;
};

/// The levels of each launch: one, or a run of chained ones.
using LaunchLevels = std::vector<std::vector<Level>>;

LaunchLevels join_chains(const Steps& steps, const std::vector<Batch>& batches,
                         const std::vector<Variant>& variants, const Limits& limits);
/// Without `overlap`, every launch waits. Without `packed`, each launch gets a block of constants.
/// With it, this throws sdk::Unsupported for a constant that it lacks.
LaunchPlan make_plan(const Steps& steps, const LaunchLevels& launches, bool overlap,
                     const ConstantOffsets* packed = nullptr);

}  // namespace tandem::gpu
