// The host's estimate of what a schedule holds on a device. For a plugin that does not count its
// memory, it is what the user's limit applies to.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "backends/device.hpp"
#include "graph/sizes.hpp"
#include "partition/schedule.hpp"

namespace tandem::execute {

/// Adds the constants that a layer reads, at the precision that it is asked to run in.
void add_weights(const graph::Graph& graph, const graph::Node& node,
                 backends::MemoryLedger::Weights& weights);

class Footprint {
 public:
  Footprint(const graph::Graph& graph, const partition::Partitioning& schedule,
            const std::string& device);

  const backends::MemoryLedger::Weights& weights() const { return weights_; }
  /// Each partition's inputs and outputs, and the most that is alive at once within it. Null stands
  /// for the graph's sample sizes.
  std::uint64_t request_bytes(const graph::Sizes* sizes) const;
  std::uint64_t bytes(unsigned requests) const;

 private:
  void add_partition(const graph::Graph& graph, const partition::Partition& partition);

  backends::MemoryLedger::Weights weights_;
  std::vector<std::pair<graph::Dims, std::size_t>> tensors_;  ///< With the size of an element.
};

/// One executor's claims on the limits of its devices. Safe from several threads.
class DeviceMemory {
 public:
  /// Has the plugins keep their limits, and claims room for one request from those that cannot.
  DeviceMemory(const graph::Graph& graph, const partition::Partitioning& schedule);

  /// While it lives, a request has room. Memory stays claimed, as the pool keeps its requests.
  class Admission {
   public:
    /// Throws as a device that is out of memory does.
    Admission(DeviceMemory& memory, const graph::Sizes* sizes);
    Admission(const Admission&) = delete;
    Admission& operator=(const Admission&) = delete;
    ~Admission();

   private:
    DeviceMemory& memory_;
  };

 private:
  class Claim {
   public:
    Claim(partition::DevicePtr device, Footprint footprint);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { device_->ledger().remove(footprint_.weights(), requests_ * request_bytes_); }

    void grow(std::uint64_t requests, const graph::Sizes* sizes);

   private:
    void enter(const backends::MemoryLedger::Weights& weights, std::uint64_t bytes);

    partition::DevicePtr device_;
    Footprint footprint_;
    std::uint64_t requests_ = 1;
    std::uint64_t request_bytes_;
  };

  std::deque<Claim> claims_;
  std::mutex mutex_;
  std::uint64_t in_flight_ = 0;
};

}  // namespace tandem::execute
