// The plugins that a config leads to, and their devices by name.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tandem/runtime.hpp>
#include <vector>

#include "backends/device.hpp"
#include "backends/isolated_plugin.hpp"

namespace tandem::backends {

/// Loads every library at once, but starts a plugin only when its devices are needed: starting a
/// GPU driver can take longer than a whole run on the CPU. Safe to use from several threads.
class Registry {
 public:
  /// A config that isolates a plugin needs an isolator.
  Registry(const Config& config, std::shared_ptr<ThreadPool> threads, Isolator isolator = nullptr);

  const std::shared_ptr<ThreadPool>& threads() const { return threads_; }
  const std::filesystem::path& cache_folder() const { return cache_folder_.path; }

  std::vector<PluginInfo> describe();
  /// Takes PLUGIN, PLUGIN:INDEX, `cpu` or a core group, and throws if there is no such device.
  std::shared_ptr<Device> find(const std::string& name);
  /// Accelerators, GPUs, then CPUs, with `reference` last.
  std::vector<std::shared_ptr<Device>> default_devices();
  /// For the CPU plugin's device on every core, the same with fewer threads. Any other is itself.
  std::shared_ptr<Device> leaving_cores(const std::shared_ptr<Device>& device, unsigned cores);

 private:
  struct Entry {
    std::filesystem::path file;
    TandemPluginApi api{};
    std::shared_ptr<const IsolatedPlugin> isolated;
    std::string name;
    std::string refusal;
    bool is_linked = false;
    bool disabled = false;
    bool was_reported = false;
    std::map<std::string, std::string> options;
    std::optional<std::vector<std::shared_ptr<Device>>> devices;
  };

  void load(Entry& entry) const;
  std::vector<std::shared_ptr<Device>> start(const Entry& entry,
                                             std::shared_ptr<ThreadPool> threads) const;
  Entry& add_file(const std::filesystem::path& file);
  Entry& add(Entry entry);
  void add_folder(const std::filesystem::path& folder);
  void add_own_plugins();
  void configure(const std::string& name, const PluginConfig& settings);
  void add_core_group(const std::string& name, Cores cores);
  /// `big` and `little`, if the cores differ and the config makes no groups of its own.
  const std::vector<std::shared_ptr<Device>>& kinds_of_cores();
  /// `options` come before the plugin's own.
  std::shared_ptr<Device> start_cpu_on(std::shared_ptr<ThreadPool> threads,
                                       std::map<std::string, std::string> options = {});
  Entry* entry_named(std::string_view name);
  std::string what_was_found() const;
  const std::vector<std::shared_ptr<Device>>& devices_of(Entry& entry);

  std::shared_ptr<ThreadPool> threads_;
  CacheFolder cache_folder_;
  std::map<std::string, PluginConfig> settings_;
  Isolator isolator_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::vector<std::shared_ptr<Device>> core_groups_;
  std::optional<std::vector<std::shared_ptr<Device>>> kinds_of_cores_;
  std::map<unsigned, std::shared_ptr<Device>> cpu_by_threads_;
};

bool is_reference(const Device& device);

}  // namespace tandem::backends
