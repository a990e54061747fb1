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

/// For each value, whether it is the result of a convolution, with its axes still in their order.
std::vector<bool> find_images(const graph::Graph& graph) {
  std::vector<bool> is_image(graph.values.size());
  for (const graph::Node& node : graph.nodes) {
    const bool follows_one = std::ranges::any_of(
        node.inputs, [&](graph::ValueId id) { return id != graph::kNoValue && is_image[id]; });
    is_image[node.outputs[0]] = node.is("Conv") || node.is("QConv") || node.is("ConvTranspose") ||
                                (follows_one && !node.has(graph::Trait::kRearranges));
  }
  return is_image;
}

}  // namespace

std::size_t Crossing::residence_on(const DevicePtr& device) const {
  const auto found = std::ranges::find(residences, device, &Residence::device);
  return found == residences.end() ? kNone : found - residences.begin();
}

DevicePtr Crossing::pinning_device() const {
  for (const Route route : {Route::kCopy, Route::kImport}) {
    const auto found = std::ranges::find(residences, route, &Residence::route);
    if (found != residences.end()) return found->device;
  }
  return nullptr;
}

bool Partitioning::can_overlap() const {
  for (std::size_t i = 1; i < partitions.size(); ++i) {
    if (std::ranges::count(partitions[i].after, i - 1) == 0) return true;
  }
  return false;
}

Partitioning schedule(const graph::Graph& graph, const std::vector<Choice>& choices,
                      std::vector<Origin> origins) {
  Partitioning result{.partitions = partition(graph, choices), .origins = std::move(origins)};
  // Parts of attention's heads lie in a row only in their plain order.
  const std::vector<bool> may_be_turned =
      result.origins.empty() ? std::vector(graph.values.size(), true) : find_images(graph);
  find_crossings(graph, result);
  for (auto& [id, crossing] : result.crossings) {
    crossing.name = graph.values[id].name;
    crossing.generator = graph.values[id].generator;
    crossing.type = graph.values[id].type;
    crossing.bytes = graph.values[id].bytes();
    crossing.dims = graph.values[id].dims();
    crossing.channels_last =
        may_be_turned[id] && can_be_channels_last(result, crossing, graph.values[id]);
    for (Residence& residence : crossing.residences) {
      residence.route = choose_route(result, crossing, residence);
    }
  }
  if (!result.origins.empty()) join_in_place(graph, result);
  assign_slots(result);
  return result;
}

Plan describe(const graph::Graph& graph, const std::vector<Choice>& choices,
              const Partitioning& schedule) {
  Plan plan;
  plan.layers.reserve(graph.nodes.size());
  const graph::Uses uses(graph);
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    plan.layers.push_back({.name = node.name,
                           .op = node.domain.empty() ? node.op : node.domain + "::" + node.op,
                           .device = choices[id].device->name(),
                           .reason = choices[id].reason,
                           .merged = node.merged_names,
                           .warnings = choices[id].warnings,
                           .sharing = choices[id].sharing});
    std::set<std::size_t> sources;
    for (const graph::ValueId input : node.inputs) {
      if (input != graph::kNoValue) sources.insert(uses.producer[input]);
    }
    sources.erase(graph::kNoNode);
    plan.layers.back().after.assign(sources.begin(), sources.end());
  }
  std::vector<bool> is_at_home(plan.layers.size());
  for (const Partition& partition : schedule.partitions) {
    std::set<std::size_t> layers;
    for (const graph::NodeId id : partition.nodes) {
      const Origin origin = schedule.origin_of(id);
      layers.insert(origin.layer);
      if (origin.portion == 0 || is_at_home[origin.layer]) continue;
      plan.layers[origin.layer].partition = plan.partitions.size();
      is_at_home[origin.layer] = plan.layers[origin.layer].device == partition.device->name();
    }
    plan.partitions.push_back(
        {partition.device->name(), {layers.begin(), layers.end()}, partition.after});
  }
  for (const auto& [id, crossing] : schedule.crossings) {
    for (const Residence& residence : crossing.residences) {
      if (residence.route == Route::kStay) continue;
      Plan::Transfer transfer{crossing.name, residence.device->name(), "host", crossing.bytes,
                              residence.route == Route::kCopy ? "copy" : "map"};
      if (schedule.is_upload(crossing, residence)) std::swap(transfer.from, transfer.to);
      plan.transfers.push_back(std::move(transfer));
    }
  }
  return plan;
}

}  // namespace tandem::partition
