// All that one request follows: the partitions, and where each value between them lives.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <tandem/plan.hpp>
#include <vector>

#include "partition/partitions.hpp"

namespace tandem::partition {

constexpr std::size_t kNone = SIZE_MAX;

/// How a value gets between host memory and a device that has buffers.
enum class Route {
  kStay,    ///< It is made on the device and stays there.
  kCopy,    ///< A write or a read.
  kMap,     ///< The host works on the device's buffer while that is mapped.
  kImport,  ///< The device works on host memory, or on a copy if it declines the address.
};

/// A value's buffer on one device. It is an upload unless the device makes the value.
struct Residence {
  DevicePtr device;
  Route route = Route::kStay;
  std::size_t slot = kNone;
  std::vector<std::size_t> readers;  ///< The partitions on this device.
};

/// A value that enters or leaves a partition.
struct Crossing {
  DataType type = DataType::kFloat32;
  std::size_t bytes = 0;  ///< At the graph's sample sizes.
  graph::Dims dims;
  bool channels_last = false;
  std::size_t producer = kNone;  ///< kNone for the caller.
  std::vector<std::size_t> readers;
  /// The caller gives the host memory of the graph's inputs and outputs.
  bool is_callers = false;
  std::size_t host_slot = kNone;
  std::vector<Residence> residences;
  std::string name;
  std::shared_ptr<const graph::Generator> generator;  ///< Of a hidden input.
  /// Of a Concat that nobody runs, because these values are written in a row into its host slot.
  std::vector<graph::ValueId> pieces;

  /// Its index in `residences`, or kNone for a device on host memory.
  std::size_t residence_on(const DevicePtr& device) const;
  /// The device that should provide its host memory, if any: one that copies it, or else one that
  /// imports it.
  DevicePtr pinning_device() const;
};

/// A block of memory that values use one after another. Which values do is the same for all shapes.
struct Slot {
  DevicePtr device;  ///< Null for host memory.
  std::size_t bytes = 0;
  DevicePtr pinned_by;  ///< Whose pinned memory suits a host slot.
};

/// What a node stands for, in a graph whose shared layers have been divided.
struct Origin {
  graph::NodeId layer = graph::kNoNode;
  double portion = 1;  ///< Of that layer's work. It is 0 for a node that cuts or joins parts.
};

struct Partitioning {
  std::vector<Partition> partitions;
  std::map<graph::ValueId, Crossing> crossings;
  std::vector<Slot> slots;
  std::vector<Origin> origins;  ///< For each node, or empty if no layer is shared.

  Origin origin_of(graph::NodeId node) const {
    return origins.empty() ? Origin{node} : origins[node];
  }

  /// Whether any two partitions of one request can run at once.
  bool can_overlap() const;
  bool is_upload(const Crossing& crossing, const Residence& residence) const {
    return crossing.producer == kNone || partitions[crossing.producer].device != residence.device;
  }
};

Partitioning schedule(const graph::Graph& graph, const std::vector<Choice>& choices,
                      std::vector<Origin> origins = {});

/// Takes the Concats that join a shared layer's parts out of their partitions, where the parts can
/// be written in a row instead.
void join_in_place(const graph::Graph& graph, Partitioning& schedule);

/// Gives every crossing its slots.
void assign_slots(Partitioning& schedule);

/// The graph and the choices are those of the whole layers, even if the schedule is of their parts.
Plan describe(const graph::Graph& graph, const std::vector<Choice>& choices,
              const Partitioning& schedule);

}  // namespace tandem::partition
