// What the host lends one plugin: the log, the threads and a cache.
#pragma once

#include <tandem/plugin.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>

#include "backends/thread_pool.hpp"
#include "backends/weight_cache.hpp"

namespace tandem::backends {

class HostServices {
 public:
  HostServices(const TandemPluginApi& plugin, std::shared_ptr<ThreadPool> threads,
               const CacheFolder& cache);
  HostServices(const HostServices&) = delete;
  HostServices& operator=(const HostServices&) = delete;

  const TandemHost& abi() const { return abi_; }

 private:
  std::string plugin_name_;
  std::shared_ptr<ThreadPool> threads_;
  CacheFolder cache_;
  std::filesystem::path cache_folder_;  ///< The plugin's own.
  std::atomic_flag has_trimmed_;
  WeightCache weights_;
  TandemHost abi_{};
};

}  // namespace tandem::backends
