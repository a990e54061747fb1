// An isolated plugin and its devices, which outlive any one child process.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "isolation/child_process.hpp"

namespace tandem::isolation {

class RemotePlugin {
 public:
  explicit RemotePlugin(Launch launch);

  const std::vector<TandemDeviceInfo>& devices() const { return devices_; }
  void query(std::uint32_t device, const TandemGraph& graph, TandemSupport* const* answers);
  /// A type and an array of extents for each result.
  Message describe_results(std::uint32_t device, const TandemGraph& graph);

  /// Starts a new process if the last has ended. What was made in that one stays lost.
  std::shared_ptr<ChildProcess> running_process();

 private:
  std::vector<TandemDeviceInfo> start();

  const Launch launch_;
  std::mutex mutex_;
  std::unique_ptr<Remote<TandemPlugin>> plugin_;
  const std::vector<TandemDeviceInfo> devices_;
};

using OpenDevice = std::shared_ptr<const Remote<TandemDevice>>;

class RemoteDevice {
 public:
  RemoteDevice(RemotePlugin& plugin, std::uint32_t index);

  bool has_host_memory() const { return plugin_.devices()[index_].memory == TANDEM_MEMORY_HOST; }
  /// In the process where it was last opened, which may have ended.
  OpenDevice current();
  /// In a running process.
  OpenDevice revived();

  /// It holds in later processes too.
  std::uint64_t limit_memory(std::uint64_t most);
  void* allocate_pinned(std::size_t bytes);
  void release_pinned(void* address);

 private:
  RemotePlugin& plugin_;
  const std::uint32_t index_;
  std::mutex mutex_;
  OpenDevice open_;
  std::optional<std::uint64_t> memory_limit_;
  std::map<void*, std::shared_ptr<std::byte>> pinned_;
};

}  // namespace tandem::isolation
