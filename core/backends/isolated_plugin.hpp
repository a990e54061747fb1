// What the host needs of a plugin that runs in another process. core/isolation provides it.
#pragma once

#include <tandem/plugin.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tandem/config.hpp>

namespace tandem::backends {

class ThreadPool;
struct CacheFolder;

struct IsolatedPlugin {
  std::filesystem::path file;
  TandemPluginApi api{};
  /// Takes the place of the table's `create`, since the host's services cannot leave this process.
  std::function<TandemStatus(const std::map<std::string, std::string>* options,
                             const ThreadPool* threads, const CacheFolder* cache_folder,
                             TandemPlugin** plugin, TandemText* error)>
      create;
};

/// Learns a plugin's name without loading its file. Gives null unless the settings isolate it.
using Isolator = std::shared_ptr<const IsolatedPlugin> (*)(
    const std::filesystem::path& file, const std::map<std::string, PluginConfig>& settings);

}  // namespace tandem::backends
