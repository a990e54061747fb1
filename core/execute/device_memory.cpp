#include "execute/device_memory.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::execute {

using backends::MemoryLedger;

void add_weights(const graph::Graph& graph, const graph::Node& node,
                 MemoryLedger::Weights& weights) {
  for (const graph::ValueId id : node.inputs) {
    if (id == graph::kNoValue || !graph.values[id].constant) continue;
    const graph::Value& value = graph.values[id];
    const bool is_halved = value.type == DataType::kFloat32 && node.hints.contains("precision");
    weights.try_emplace(value.constant->id(), value.bytes() / (is_halved ? 2 : 1));
  }
}

Footprint::Footprint(const graph::Graph& graph, const partition::Partitioning& schedule,
                     const std::string& device) {
  for (const partition::Partition& partition : schedule.partitions) {
    if (partition.device->name() == device) add_partition(graph, partition);
  }
}

void Footprint::add_partition(const graph::Graph& graph, const partition::Partition& partition) {
  std::set<graph::ValueId> edge(partition.edge.inputs.begin(), partition.edge.inputs.end());
  edge.insert(partition.edge.outputs.begin(), partition.edge.outputs.end());
  std::map<graph::ValueId, graph::NodeId> last_reader;
  for (const graph::NodeId id : partition.nodes) {
    add_weights(graph, graph.nodes[id], weights_);
    for (const graph::ValueId input : graph.nodes[id].inputs) last_reader[input] = id;
  }

  std::set<graph::ValueId> alive;
  std::set<graph::ValueId> at_peak;
  std::uint64_t held = 0;
  std::uint64_t peak = 0;
  for (const graph::NodeId id : partition.nodes) {
    const graph::Node& node = graph.nodes[id];
    for (const graph::ValueId output : node.outputs) {
      if (!edge.contains(output) && alive.insert(output).second)
        held += graph.values[output].bytes();
    }
    // An activation or the like is fused, or works in place.
    if (held > peak && (peak == 0 || !node.has(graph::Trait::kElementwise))) {
      peak = held;
      at_peak = alive;
    }
    for (const graph::ValueId input : node.inputs) {
      if (last_reader[input] == id && alive.erase(input) != 0) held -= graph.values[input].bytes();
    }
  }
  at_peak.merge(edge);
  for (const graph::ValueId id : at_peak)
    tensors_.emplace_back(graph.values[id].dims(), element_size(graph.values[id].type));
}

std::uint64_t Footprint::request_bytes(const graph::Sizes* sizes) const {
  std::uint64_t total = 0;
  for (const auto& [dims, element_bytes] : tensors_) {
    std::uint64_t tensor = element_bytes;
    for (const graph::Dim& dim : dims) tensor *= sizes != nullptr ? (*sizes)[dim] : dim.sample();
    total += tensor;
  }
  return total;
}

std::uint64_t Footprint::bytes(unsigned requests) const {
  std::uint64_t total = requests * request_bytes(nullptr);
  for (const auto& [id, size] : weights_) total += size;
  return total;
}

DeviceMemory::DeviceMemory(const graph::Graph& graph, const partition::Partitioning& schedule) {
  std::set<std::string> seen;
  for (const partition::Partition& partition : schedule.partitions) {
    const partition::DevicePtr& device = partition.device;
    if (device->ledger().limit() == MemoryLedger::kNoLimit || !seen.insert(device->name()).second)
      continue;
    if (!device->limit_memory())
      claims_.emplace_back(device, Footprint(graph, schedule, device->name()));
  }
}

DeviceMemory::Admission::Admission(DeviceMemory& memory, const graph::Sizes* sizes)
    : memory_(memory) {
  if (memory_.claims_.empty()) return;
  const std::lock_guard lock(memory_.mutex_);
  for (Claim& claim : memory_.claims_) claim.grow(memory_.in_flight_ + 1, sizes);
  ++memory_.in_flight_;
}

DeviceMemory::Admission::~Admission() {
  if (memory_.claims_.empty()) return;
  const std::lock_guard lock(memory_.mutex_);
  --memory_.in_flight_;
}

DeviceMemory::Claim::Claim(partition::DevicePtr device, Footprint footprint)
    : device_(std::move(device)),
      footprint_(std::move(footprint)),
      request_bytes_(footprint_.request_bytes(nullptr)) {
  enter(footprint_.weights(), request_bytes_);
}

void DeviceMemory::Claim::grow(std::uint64_t requests, const graph::Sizes* sizes) {
  requests = std::max(requests, requests_);
  const std::uint64_t each = std::max(footprint_.request_bytes(sizes), request_bytes_);
  enter({}, requests * each - requests_ * request_bytes_);
  requests_ = requests;
  request_bytes_ = each;
}

void DeviceMemory::Claim::enter(const MemoryLedger::Weights& weights, std::uint64_t bytes) {
  if (device_->ledger().enter(weights, bytes)) return;
  throw backends::DeviceFailure(
      device_->name(),
      fmt::format("{}: out of memory: by estimate, its layers need more than its limit of {} bytes",
                  device_->name(), device_->ledger().limit()),
      TANDEM_OUT_OF_MEMORY);
}

}  // namespace tandem::execute
