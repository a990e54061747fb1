// A plugin in a child process, behind a table of the same ABI.
#pragma once

#include <tandem/plugin.h>

#include <filesystem>
#include <map>
#include <string>

#include "backends/disk_cache.hpp"
#include "base/cores.hpp"

namespace tandem::isolation {

/// A plugin's file, which this process never loads.
struct Library {
  std::filesystem::path host_program;
  std::filesystem::path file;
  double deadline_seconds = 0;
  std::string name;
  std::string version;
};

/// What the child lends the plugin, and the user's options.
struct Launch {
  Library library;
  std::map<std::string, std::string> options;
  unsigned threads = 0;
  Cores cores;
  backends::CacheFolder cache_folder;
};

/// Fills in the name and version through a short-lived child. Throws with the cause; the caller
/// names the file.
Library inspect(const Library& library);

/// The table points into `library`. A device on host memory shows as a synchronous one, and any
/// other as having memory of its own, since a driver's mappings cannot leave its process. Pinned
/// memory is memory that the child sees too; any other is copied through that.
TandemPluginApi proxy_table(const Library& library);

/// Takes the place of that table's `create`.
TandemStatus create_proxy(const Launch* launch, TandemPlugin** plugin, TandemText* error);

}  // namespace tandem::isolation
