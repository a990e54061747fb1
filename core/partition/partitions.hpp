// Grouping placed layers into the units that devices compile and run.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.hpp"
#include "partition/choice.hpp"

namespace tandem::partition {

constexpr bool is_index(DataType type) {
  return type == DataType::kInt32 || type == DataType::kInt64 || type == DataType::kBool;
}

/// The values that cross into and out of a set of nodes. Constants do not count.
struct Edge {
  std::vector<graph::ValueId> inputs;
  std::vector<graph::ValueId> outputs;
};

/// `nodes` is sorted.
Edge edge_of(const graph::Graph& graph, const graph::Uses& uses,
             const std::vector<graph::NodeId>& nodes);

struct Partition {
  DevicePtr device;
  std::vector<graph::NodeId> nodes;
  Edge edge;
  std::vector<std::size_t> after;  ///< The partitions that write its inputs.
};

/// Each comes after those that it reads from.
std::vector<Partition> partition(const graph::Graph& graph, const std::vector<Choice>& choices);

}  // namespace tandem::partition
