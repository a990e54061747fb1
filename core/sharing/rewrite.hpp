// A graph in which each shared layer has given way to its parts, which are ordinary layers.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "partition/schedule.hpp"
#include "sharing/division.hpp"

namespace tandem::sharing {

struct DividedGraph {
  graph::Graph graph;  ///< Its inputs and outputs keep their value ids.
  /// These two have an entry for each node. The parts of one layer follow each other.
  std::vector<std::string> devices;
  std::vector<partition::Origin> origins;
};

/// Slices and Concats give each part what it reads. `in_host_memory` are the devices that can read
/// each other's results where they lie.
DividedGraph rewrite(const graph::Graph& graph, const std::vector<Division>& divisions,
                     const std::set<std::string>& in_host_memory);

/// Groups the nodes so that each device has one partition from one meeting to the next.
void group_between_meetings(const DividedGraph& divided, std::vector<partition::Choice>& choices);

/// For each node, whether no heavy layer leads to it, as for the arithmetic on a mask.
std::vector<bool> find_preliminaries(const graph::Graph& graph, const graph::Uses& uses);

}  // namespace tandem::sharing
