#include "partition/schedule.hpp"

#include <algorithm>
#include <set>

#include "backends/device.hpp"

namespace tandem::partition {
namespace {

void find_crossings(const graph::Graph& graph, Partitioning& schedule) {
  for (std::size_t index = 0; index < schedule.partitions.size(); ++index) {
    const Partition& partition = schedule.partitions[index];
    const auto reside = [&](Crossing& crossing) -> Residence* {
      if (partition.device->has_host_memory()) return nullptr;
      const std::size_t known = crossing.residence_on(partition.device);
      if (known != kNone) return &crossing.residences[known];
      return &crossing.residences.emplace_back(Residence{partition.device});
    };
    for (const graph::ValueId id : partition.edge.inputs) {
      Crossing& crossing = schedule.crossings[id];
      crossing.readers.push_back(index);
      if (Residence* residence = reside(crossing)) residence->readers.push_back(index);
    }
    for (const graph::ValueId id : partition.edge.outputs) {
      schedule.crossings[id].producer = index;
      reside(schedule.crossings[id]);
    }
  }
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const graph::Port& port : *ports) {
      const auto found = schedule.crossings.find(port.value);
      if (found != schedule.crossings.end()) found->second.is_callers = true;
    }
  }
}

Route choose_route(const Partitioning& schedule, const Crossing& crossing,
                   const Residence& residence) {
  const bool has_one_side = !crossing.is_callers && residence.readers == crossing.readers;
  const bool is_upload = schedule.is_upload(crossing, residence);
  if (!is_upload && has_one_side) return Route::kStay;
  if (residence.device->info().memory != TANDEM_MEMORY_SHARED) return Route::kCopy;
  if (crossing.is_callers) return Route::kImport;
  if (!is_upload) return Route::kMap;
  // Unmapping takes the memory from the host, so nobody else may still need it there.
  const bool host_writes_it = schedule.partitions[crossing.producer].device->has_host_memory();
  return has_one_side && host_writes_it ? Route::kMap : Route::kImport;
}

bool can_be_channels_last(const Partitioning& schedule, const Crossing& crossing,
                          const graph::Value& value) {
  const auto accepts = [&](std::size_t partition) {
    return schedule.partitions[partition].device->has_flag(TANDEM_DEVICE_CHANNELS_LAST);
  };
  return value.shape.size() == 4 && !crossing.is_callers && accepts(crossing.producer) &&
         std::ranges::all_of(crossing.readers, accepts);
}

}  // namespace

std::size_t Crossing::residence_on(const DevicePtr& device) const {
  const auto found = std::ranges::find(residences, device, &Residence::device);
  return found == residences.end() ? kNone : found - residences.begin();
}

bool Partitioning::can_overlap() const {
  for (std::size_t i = 1; i < partitions.size(); ++i) {
    if (std::ranges::count(partitions[i].after, i - 1) == 0) return true;
  }
  return false;
}

Partitioning schedule(const graph::Graph& graph, const std::vector<Choice>& choices) {
  Partitioning result{partition(graph, choices)};
  find_crossings(graph, result);
  for (auto& [id, crossing] : result.crossings) {
    crossing.type = graph.values[id].type;
    crossing.bytes = graph.values[id].bytes();
    crossing.dims = graph.values[id].dims();
    crossing.channels_last = can_be_channels_last(result, crossing, graph.values[id]);
    for (Residence& residence : crossing.residences) {
      residence.route = choose_route(result, crossing, residence);
    }
  }
  assign_slots(result);
  return result;
}

Plan describe(const graph::Graph& graph, const std::vector<Choice>& choices,
              const Partitioning& schedule) {
  Plan plan;
  const graph::Uses uses(graph);
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    plan.layers.push_back({.name = node.name,
                           .op = node.domain.empty() ? node.op : node.domain + "::" + node.op,
                           .device = choices[id].device->name(),
                           .reason = choices[id].reason,
                           .merged = node.merged_names,
                           .warnings = choices[id].warnings});
    std::set<std::size_t> sources;
    for (const graph::ValueId input : node.inputs) {
      if (input != graph::kNoValue) sources.insert(uses.producer[input]);
    }
    sources.erase(graph::kNoNode);
    plan.layers.back().after.assign(sources.begin(), sources.end());
  }
  for (const Partition& partition : schedule.partitions) {
    for (const graph::NodeId id : partition.nodes)
      plan.layers[id].partition = plan.partitions.size();
    plan.partitions.push_back({partition.device->name(),
                               {partition.nodes.begin(), partition.nodes.end()},
                               partition.after});
  }
  for (const auto& [id, crossing] : schedule.crossings) {
    for (const Residence& residence : crossing.residences) {
      if (residence.route == Route::kStay) continue;
      Plan::Transfer transfer{graph.values[id].name, residence.device->name(), "host",
                              crossing.bytes, residence.route == Route::kCopy ? "copy" : "map"};
      if (schedule.is_upload(crossing, residence)) std::swap(transfer.from, transfer.to);
      plan.transfers.push_back(std::move(transfer));
    }
  }
  return plan;
}

}  // namespace tandem::partition
