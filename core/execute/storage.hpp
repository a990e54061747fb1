// One request's memory for the values between partitions, and the commands that move them.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "backends/device.hpp"
#include "graph/sizes.hpp"
#include "partition/schedule.hpp"

namespace tandem::execute {

/// The caller's memory for a graph input or output.
struct Binding {
  graph::ValueId value;
  void* address;
  /// If it is set, the value's first residence is this buffer, and nothing moves between the two.
  TandemBuffer* buffer = nullptr;
};

/// Each call that takes a queue needs that of the partition's or residence's device, to itself.
class Storage {
 public:
  Storage(const partition::Partitioning& schedule, std::atomic<std::uint64_t>& bytes_copied);

  /// Between runs. Slots only grow. True if one did, and then `map_uploads` is due again.
  bool resize(const graph::Sizes& sizes);
  /// Maps the buffers that the host writes for this device, unless they are mapped. If it says that
  /// it did, wait for the queue before a run.
  bool map_uploads(const partition::DevicePtr& device, TandemQueue* queue);

  /// Before each run. It ignores a value that no partition touches.
  void use_callers_memory(std::span<const Binding> bindings);
  void upload(graph::ValueId value, std::size_t residence, TandemQueue* queue);
  /// Gives the buffers of a partition's run, ready for it.
  void before_run(const partition::Partition& partition, TandemQueue* queue,
                  std::vector<TandemBuffer*>& inputs, std::vector<TandemBuffer*>& outputs);
  /// Queues the downloads, so that one wait covers the run and them.
  void after_run(const partition::Partition& partition, TandemQueue* queue);
  void release_imports();

 private:
  struct Copy {
    TandemBuffer* buffer = nullptr;
    backends::Owned<TandemBuffer> imported;
    bool is_mapped = false;  ///< Between runs.
    bool is_lent = false;    ///< The buffer is a binding's.
    std::size_t readers_to_come = 0;
  };

  struct Place {
    const partition::Crossing* plan = nullptr;
    std::size_t bytes = 0;
    void* host = nullptr;
    std::vector<Copy> copies;  ///< One for each residence.
  };

  /// Frees the slots that are too small for the value, and says whether there were any.
  bool grow_slots(const Place& place);
  /// Gives each value its slots, and allocates those that have no memory.
  void settle();
  /// Puts the pieces of each value that is joined in place at their offsets in it.
  void line_up_pieces();
  TandemBuffer* slot_buffer(std::size_t slot);
  bool try_import(Place& place, std::size_t residence, std::int32_t access);

  const partition::Partitioning& schedule_;
  std::atomic<std::uint64_t>& bytes_copied_;
  std::vector<std::size_t> slot_bytes_;
  std::vector<std::shared_ptr<std::byte>> host_slots_;
  std::vector<backends::Owned<TandemBuffer>> device_slots_;
  std::unordered_map<graph::ValueId, Place> places_;
};

}  // namespace tandem::execute
