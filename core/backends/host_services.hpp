// What the host lends one plugin: the log, the threads and a cache.
#pragma once

#include <tandem/plugin.h>

#include <filesystem>
#include <memory>
#include <string>

#include "backends/thread_pool.hpp"

namespace tandem::backends {

class HostServices {
 public:
  /// An empty `cache_folder` means no cache.
  HostServices(std::string plugin_name, std::shared_ptr<ThreadPool> threads,
               const std::filesystem::path& cache_folder);
  HostServices(const HostServices&) = delete;
  HostServices& operator=(const HostServices&) = delete;

  const TandemHost& abi() const { return abi_; }

 private:
  std::string plugin_name_;
  std::shared_ptr<ThreadPool> threads_;
  std::filesystem::path cache_folder_;
  TandemHost abi_{};
};

}  // namespace tandem::backends
