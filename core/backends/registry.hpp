// The plugins that a config leads to, and their devices by name.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tandem/runtime.hpp>
#include <vector>

#include "backends/device.hpp"

namespace tandem::backends {

/// Loads every library at once, but starts a plugin only when its devices are needed: starting a
/// GPU driver can take longer than a whole run on the CPU. Safe to use from several threads.
class Registry {
 public:
  Registry(const Config& config, std::shared_ptr<ThreadPool> threads);

  std::vector<PluginInfo> describe();
  /// Takes PLUGIN, PLUGIN:INDEX or `cpu`, and throws if there is no such device.
  std::shared_ptr<Device> find(const std::string& name);
  /// Accelerators, GPUs, then CPUs, with `reference` last.
  std::vector<std::shared_ptr<Device>> default_devices();
  /// The installed `reference`, whatever the config says of it.
  Device& constant_folder();

 private:
  struct Entry {
    std::filesystem::path file;
    TandemPluginApi api{};
    std::string name;
    std::string refusal;
    bool disabled = false;
    std::optional<std::vector<std::shared_ptr<Device>>> devices;
  };

  Entry& add_file(const std::filesystem::path& file);
  void add_folder(const std::filesystem::path& folder);
  void configure(const std::string& name, const PluginConfig& settings);
  Entry* entry_named(std::string_view name);
  std::string what_was_found() const;
  const std::vector<std::shared_ptr<Device>>& devices_of(Entry& entry);

  std::shared_ptr<ThreadPool> threads_;
  std::filesystem::path cache_folder_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::shared_ptr<Device> constant_folder_;
};

bool is_reference(const Device& device);

}  // namespace tandem::backends
