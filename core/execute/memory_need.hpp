// The host memory that one request needs, so that a lack of it is an error and not a killed
// process.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "graph/sizes.hpp"
#include "partition/schedule.hpp"

namespace tandem::execute {

class MemoryNeed {
 public:
  MemoryNeed(const graph::Graph& graph, const partition::Partitioning& schedule);

  /// Throws unless the process may have a request's inputs and outputs, and the least that its
  /// plugins work in. Null stands for the graph's sample sizes. Safe from several threads.
  void require(const graph::Sizes* sizes);
  /// The same at the sample sizes, once it is known what the plugins work in.
  void require_beside(std::uint64_t working_bytes);

 private:
  struct Block {
    graph::Dims dims;
    std::size_t element_bytes = 0;

    std::uint64_t bytes(const graph::Sizes* sizes) const;
  };

  void require_with(const graph::Sizes* sizes, std::uint64_t working_bytes);

  std::vector<Block> ports_;
  std::vector<Block> outputs_;
  std::vector<Block> products_;
  std::atomic<std::uint64_t> granted_ = 0;  ///< Reading the limits is too slow for every run.
};

}  // namespace tandem::execute
