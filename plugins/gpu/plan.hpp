// A partition as launches over one arena: all that a GPU API needs to run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tandem/sdk/failure.hpp>
#include <utility>
#include <vector>

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// The constants of one launch, end to end.
struct ConstantBlock {
  std::string key;  ///< Equal keys mean equal bytes.
  std::size_t bytes = 0;
  std::vector<std::pair<std::size_t, Storage>> parts;  ///< With their offsets.
};

/// What a look-up leaves among the counters when it meets an index that is out of range.
struct IndexFault {
  std::int64_t raised;
  std::int64_t index;
};

struct IndexCheck {
  std::size_t offset() const { return counter * sizeof(int); }
  sdk::Failure failure(const IndexFault& fault) const;
  std::string layer;
  int extent;
  int counter;
};

struct Launch {
  /// The jobs; in a chained launch, then the index of each work-group's job.
  std::vector<std::byte> job_table() const;
  Kernel kernel;
  std::vector<Job> jobs;
  int groups = 0;
  bool waits = true;  ///< If not, it may run beside the launches since the last that does.
  int input = -1;     ///< Which of the partition's, if any.
  int output = -1;
  ConstantBlock constants;
  std::vector<std::uint32_t> nodes;
  std::string method;
  std::vector<IndexCheck> checks;
};

struct Plan {
  std::vector<Launch> launches;
  std::size_t arena_bytes = 0;
  std::size_t edge_bytes = 0;  ///< Of the largest input or output.
  std::size_t counters = 0;    ///< Integers that are zero before the first run.
};

/// Puts each step in the earliest batch that it can join.
std::vector<Batch> batch_steps(const Steps& steps, const Limits& limits);

/// A batch, and how it is to be computed.
struct Level {
  const Batch* batch;
  Variant variant;
};

/// The levels of each launch: one, or a run of chained ones.
using LaunchLevels = std::vector<std::vector<Level>>;

LaunchLevels join_chains(const Steps& steps, const std::vector<Level>& levels,
                         const Limits& limits);
/// Without `overlap`, every launch waits.
Plan make_plan(const Steps& steps, const LaunchLevels& launches, bool overlap);

}  // namespace tandem::gpu
