// A partition as launches over one arena: all that a GPU API needs to run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// The constants of one launch, end to end.
struct ConstantBlock {
  /// Reads them from the graph, which must still be valid.
  std::vector<std::byte> pack() const;

  std::string key;  ///< Equal keys mean equal bytes.
  std::size_t bytes = 0;
  std::vector<std::pair<std::size_t, Storage>> parts;  ///< With their offsets.
};

struct Launch {
  Kernel kernel;
  std::vector<Job> jobs;
  int groups = 0;
  int input = -1;  ///< Which of the partition's, if any.
  int output = -1;
  ConstantBlock constants;
  std::vector<std::uint32_t> nodes;
  std::string method;
};

struct Plan {
  std::vector<Launch> launches;  ///< To be run one after another.
  std::size_t arena_bytes = 0;
  std::size_t edge_bytes = 0;  ///< Of the largest input or output.
  std::size_t counters = 0;    ///< Integers that must start at zero; each launch leaves them so.
};

/// Puts each step in the earliest batch that it can join.
std::vector<Batch> batch_steps(const Steps& steps, const Limits& limits);

Plan make_plan(const Steps& steps, const std::vector<Batch>& batches,
               const std::vector<Variant>& variants);

}  // namespace tandem::gpu
