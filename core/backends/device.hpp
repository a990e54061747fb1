// The host's side of the plugin ABI: handles that free themselves, and calls that throw an Error
// which names the device.
#pragma once

#include <tandem/plugin.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <tandem/error.hpp>
#include <vector>

#include "backends/abi_graph.hpp"
#include "backends/host_services.hpp"
#include "backends/memory_ledger.hpp"

namespace tandem::backends {

/// A call that failed through a fault of the device, so that another device might succeed.
class DeviceFailure : public Error {
 public:
  DeviceFailure(std::string_view name, const std::string& message,
                TandemStatus given = TANDEM_FAILED)
      : Error(message), device(name), status(given) {}

  std::string device;
  TandemStatus status;
};

/// While compiling, a device found that it cannot run some layers, and it now declines them.
class LateRefusal : public DeviceFailure {
 public:
  explicit LateRefusal(const DeviceFailure& failure) : DeviceFailure(failure) {}
};

/// Throws unless the table has the entries that this kind of memory needs.
void check_memory_entries(const TandemPluginApi& api, std::int32_t memory);

template <class Handle>
struct Release {
  void (*entry)(Handle*) = nullptr;
  void operator()(Handle* handle) const { entry(handle); }
};

/// Must be destroyed before the object that made it.
template <class Handle>
using Owned = std::unique_ptr<Handle, Release<Handle>>;

struct Answer {
  bool supported = false;
  std::uint32_t group = 0;
  std::uint32_t followed_hints = 0;  ///< Bit i is the node's hint i.
  double cost_ns = 0;
  std::string reason;
};

struct StepTime {
  std::vector<std::uint32_t> nodes;
  std::string method;
  double nanoseconds = 0;
};

struct IsolatedPlugin;
class Plugin;

/// Opened on the first call that needs it, and kept alive with its plugin by shared pointers.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// Creates the plugin and gives its devices. With `isolated`, the table is that plugin's proxy.
  static std::vector<std::shared_ptr<Device>> start_plugin(
      const TandemPluginApi& api, const std::map<std::string, std::string>& options,
      std::shared_ptr<ThreadPool> threads, const CacheFolder& cache_folder,
      std::shared_ptr<const IsolatedPlugin> isolated = {});

  Device(std::shared_ptr<Plugin> plugin, std::uint32_t index);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  /// "opencl:0"
  const std::string& name() const { return name_; }
  /// Only before the device is shared.
  void rename(std::string name) { name_ = std::move(name); }
  /// All that its speed depends on, as a key for caches.
  std::string identity() const;
  /// Equal for devices that cannot run at once.
  std::string hardware() const;
  ThreadPool& threads() const;
  const TandemDeviceInfo& info() const { return info_; }
  /// How many requests in flight keep it busy.
  unsigned useful_requests() const;
  bool has_host_memory() const { return info_.memory == TANDEM_MEMORY_HOST; }
  bool has_flag(std::uint32_t flag) const { return (info_.flags & flag) != 0; }

  std::vector<Answer> query(const AbiGraph& graph) const;
  /// For the one node of graph::question_about. Unset, with the reason, if the plugin cannot tell.
  std::optional<std::vector<TensorInfo>> describe_results(const AbiGraph& graph,
                                                          std::string& refusal) const;
  Owned<TandemProgram> compile(const AbiGraph& graph);
  /// One program for all shapes. Null, with the reason in `refusal`, if the plugin makes none.
  Owned<TandemProgram> compile_open(const AbiGraph& graph, const TandemOpenShapes& open,
                                    std::string& refusal);
  Owned<TandemInstance> instantiate(TandemProgram* program) const;
  /// For an instance of such a program. False, with the reason, if the plugin declines the shape.
  bool reshape(TandemInstance* instance, const AbiGraph& graph, std::string& refusal) const;
  void run(TandemInstance* instance, TandemQueue* queue, std::span<TandemBuffer* const> inputs,
           std::span<TandemBuffer* const> outputs) const;
  /// Runs and waits. Empty, and nothing has run, if the plugin does not time its steps.
  std::optional<std::vector<StepTime>> profile(TandemInstance* instance, TandemQueue* queue,
                                               std::span<TandemBuffer* const> inputs,
                                               std::span<TandemBuffer* const> outputs) const;

  /// Null on a synchronous device.
  Owned<TandemQueue> create_queue();
  std::uint64_t signal(TandemQueue* queue) const;
  /// False when the time ran out.
  bool wait(TandemQueue* queue, std::uint64_t ticket,
            std::uint64_t timeout_ns = TANDEM_WAIT_FOREVER) const;

  /// The user's limit, and what the host reckons is in use if the plugin does not count that.
  MemoryLedger& ledger() { return ledger_; }
  /// Opens the device, and has the plugin keep that limit. Gives the bytes that are left within it
  /// and within the device's own, or nothing if the plugin does not count its memory.
  std::optional<std::uint64_t> limit_memory();

  Owned<TandemBuffer> allocate(std::size_t bytes);
  /// Null if the device declines this memory.
  Owned<TandemBuffer> import(void* address, std::size_t bytes, std::int32_t access);
  /// Null if the device has none. The memory keeps the device alive.
  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes);
  void write(TandemQueue* queue, TandemBuffer* buffer, const void* source, std::size_t bytes) const;
  void read(TandemQueue* queue, TandemBuffer* buffer, void* destination, std::size_t bytes) const;
  void* map(TandemQueue* queue, TandemBuffer* buffer, std::int32_t access) const;
  void unmap(TandemQueue* queue, TandemBuffer* buffer) const;
  /// Whether it has `copy`. The first call tries that out.
  bool copies_buffers();
  void copy(TandemQueue* queue, TandemBuffer* source, std::size_t source_offset,
            TandemBuffer* target, std::size_t target_offset, std::size_t bytes) const;
  /// Whether it works on the host's tensors in place. The first call tries that out.
  bool imports_tensors();

  /// What its buffers hold is not to be trusted once this number has risen.
  std::uint64_t failure_count() const { return failure_count_; }
  void note(const DeviceFailure& failure);

 private:
  TandemDevice* opened();

  std::shared_ptr<Plugin> plugin_;
  const TandemPluginApi& api_;
  std::uint32_t index_;
  std::string name_;
  TandemDeviceInfo info_{};
  MemoryLedger ledger_;
  std::mutex opening_;
  std::optional<TandemDevice*> handle_;
  std::mutex probing_;
  std::optional<bool> copies_buffers_;
  std::optional<bool> imports_tensors_;
  std::atomic<std::uint64_t> failure_count_ = 0;
};

}  // namespace tandem::backends
