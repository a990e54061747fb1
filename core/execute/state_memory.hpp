// The memory of a context's state. It stays on the device that wrote it, and moves only when
// another one reads it.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "execute/storage.hpp"

namespace tandem::execute {

/// Whether state stays in this device's buffers. One that works on the host's tensors in place
/// shares those instead.
inline bool holds_state(backends::Device& device) { return !device.imports_tensors(); }

/// The queues and spare buffers of one context and its copies. Safe from several threads.
class StateStore {
 public:
  struct Buffer {
    /// Whether the device has not failed since it was made.
    bool is_intact() const { return failure_count == device->failure_count(); }

    partition::DevicePtr device;
    std::uint64_t failure_count;
    std::size_t bytes;
    backends::Owned<TandemBuffer> handle;
  };
  using BufferPtr = std::shared_ptr<const Buffer>;

  explicit StateStore(std::shared_ptr<std::atomic<std::uint64_t>> bytes_copied)
      : bytes_copied_(std::move(bytes_copied)) {}

  void count_transfer(std::size_t bytes) { *bytes_copied_ += bytes; }
  BufferPtr take(const partition::DevicePtr& device, std::size_t bytes);
  void give_back(BufferPtr buffer);
  /// Calls `enqueue` with a queue of the device, and waits for that.
  void perform(const partition::DevicePtr& device,
               const std::function<void(TandemQueue*)>& enqueue);

 private:
  struct Lane {
    std::uint64_t failure_count = 0;
    backends::Owned<TandemQueue> queue;
  };

  const std::shared_ptr<std::atomic<std::uint64_t>> bytes_copied_;
  std::mutex lending_;
  std::list<BufferPtr> spares_;  ///< The oldest first.
  std::size_t spare_bytes_ = 0;
  std::mutex performing_;
  std::map<partition::DevicePtr, Lane> lanes_;
};

/// Bytes that are only appended to. The host and each device hold a first part of them. Safe from
/// several threads, of which one at a time may write past what the others read.
class StateMemory {
 public:
  /// `host` is its memory on the host. That is all its content, unless it is room to grow in.
  StateMemory(std::shared_ptr<StateStore> store, Tensor host, bool can_grow = false);
  StateMemory(const StateMemory&) = delete;
  StateMemory& operator=(const StateMemory&) = delete;
  ~StateMemory();

  const std::shared_ptr<StateStore>& store() const { return store_; }
  /// It has the content only as far as `fetch` has brought it.
  std::span<std::byte> host() { return host_.bytes(); }
  /// Whether some of the first `bytes` were only on a device that has failed. All that reads them
  /// then throws.
  bool is_lost(std::size_t bytes);
  void fetch(std::size_t bytes);

  /// Brings the first `bytes` to the devices that read the binding's value.
  void bind_input(const partition::Partitioning& schedule, Binding& binding, std::size_t bytes);
  /// For the memory of an output that the run has yet to write. It stays on the device that writes
  /// it, unless another one reads it in that run.
  void bind_output(const partition::Partitioning& schedule, Binding& binding);

  /// The device on which its content can be appended to other memory, or null for the host.
  partition::DevicePtr place_for_copies();
  /// Replaces the content from `offset` on by the first `bytes` of `source`, on that device.
  void write(std::size_t offset, StateMemory& source, std::size_t bytes,
             const partition::DevicePtr& device);

 private:
  struct Copy {
    StateStore::BufferPtr buffer;
    std::size_t filled = 0;
  };

  // These need the lock.
  Copy& copy_on(const partition::DevicePtr& device);
  const Copy* find_holder(std::size_t bytes) const;
  void download(std::size_t bytes);
  Copy& upload(const partition::DevicePtr& device, std::size_t bytes);

  const std::shared_ptr<StateStore> store_;
  Tensor host_;
  const bool can_grow_;
  std::mutex mutex_;
  std::size_t filled_on_host_;
  std::list<Copy> copies_;  ///< None goes before this does, since a run may be reading it.
};

/// Which inputs and outputs of a run are a context's state.
struct StateLinks {
  std::shared_ptr<StateStore> store;
  std::vector<StateMemory*> inputs;  ///< Null for one that the caller gives.
  std::vector<bool> is_state_output;
  /// A run may set these for the outputs that are state. Any other is in its tensor.
  std::vector<std::shared_ptr<StateMemory>> outputs;
};

}  // namespace tandem::execute
