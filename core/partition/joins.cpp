// Devices that share a layer write their parts side by side into one block of host memory, which
// each of them then reads as the whole tensor.

#include <algorithm>
#include <set>

#include "backends/device.hpp"
#include "partition/schedule.hpp"

namespace tandem::partition {
namespace {

/// Whether the axis is the outermost in memory, apart from axes of one element.
bool is_outermost(const graph::Dims& dims, std::int64_t axis, bool channels_last) {
  for (std::int64_t position = 0;; ++position) {
    const std::int64_t next = channels_last && position > 0 ? position % 3 + 1 : position;
    if (next == axis) return true;
    if (!surely_equal(dims[next], 1)) return false;
  }
}

class Joiner {
 public:
  Joiner(const graph::Graph& graph, Partitioning& schedule)
      : graph_(graph), uses_(graph), schedule_(schedule) {}

  void join_in(Partition& partition) {
    if (!partition.device->has_host_memory()) return;
    const auto joined = std::erase_if(partition.nodes, [&](graph::NodeId id) {
      if (schedule_.origins[id].portion != 0 || !can_join(graph_.nodes[id], partition.edge))
        return false;
      add_crossing(graph_.nodes[id]);
      return true;
    });
    if (joined != 0) partition.edge = edge_of(graph_, uses_, partition.nodes);
  }

 private:
  bool can_join(const graph::Node& node, const Edge& edge) const {
    if (!node.is("Concat") || std::ranges::count(edge.outputs, node.outputs[0]) != 0) return false;
    const auto arrives = [&](graph::ValueId id) {
      return std::ranges::count(edge.inputs, id) != 0;
    };
    if (!std::ranges::all_of(node.inputs, arrives)) return false;
    const bool channels_last = schedule_.crossings.at(node.inputs[0]).channels_last;
    for (const graph::ValueId id : node.inputs) {
      const Crossing& piece = schedule_.crossings.at(id);
      // A device that maps host memory may write back whole cache lines, its neighbour's included.
      const auto is_mapped = [](const Residence& place) { return place.route != Route::kCopy; };
      const auto row = row_of_.find(id);
      if (piece.is_callers || piece.channels_last != channels_last ||
          std::ranges::any_of(piece.residences, is_mapped) ||
          (row != row_of_.end() && row->second != node.inputs))
        return false;
    }
    return is_outermost(graph_.values[node.outputs[0]].dims(), node.get<std::int64_t>("axis"),
                        channels_last);
  }

  void add_crossing(const graph::Node& node) {
    const graph::Value& value = graph_.values[node.outputs[0]];
    const Crossing& first = schedule_.crossings.at(node.inputs[0]);
    // The block is in use until all the pieces' readers are done, and they have their writers
    // behind them.
    std::set<std::size_t> readers;
    for (const graph::ValueId id : node.inputs) {
      const Crossing& piece = schedule_.crossings.at(id);
      readers.insert(piece.readers.begin(), piece.readers.end());
      row_of_[id] = node.inputs;
    }
    schedule_.crossings[node.outputs[0]] = {.type = value.type,
                                            .bytes = value.bytes(),
                                            .dims = value.dims(),
                                            .channels_last = first.channels_last,
                                            .producer = first.producer,
                                            .readers = {readers.begin(), readers.end()},
                                            .name = value.name,
                                            .pieces = node.inputs};
  }

  const graph::Graph& graph_;
  const graph::Uses uses_;
  Partitioning& schedule_;
  std::map<graph::ValueId, std::vector<graph::ValueId>> row_of_;  ///< By each piece in it.
};

}  // namespace

void join_in_place(const graph::Graph& graph, Partitioning& schedule) {
  Joiner joiner(graph, schedule);
  for (Partition& partition : schedule.partitions) joiner.join_in(partition);
}

}  // namespace tandem::partition
