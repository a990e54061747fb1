// Packed weights in the cache folder, mapped so that processes share their pages.
#pragma once

#include <tandem/plugin.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "backends/disk_cache.hpp"
#include "backends/thread_pool.hpp"

namespace tandem::backends {

/// One plugin's entries. TandemWeightCacheApi has the contract. A cache that does not work costs
/// time, not results.
class WeightCache {
 public:
  WeightCache(CacheFolder cache, const TandemPluginApi& plugin, ThreadPool& threads);

  const void* load(const TandemWeightsKey& key) noexcept;
  const void* store(const TandemWeightsKey& key, const void* data) noexcept;
  static void release(const void* address, std::uint64_t bytes);

  /// While one exists, nothing that its thread compiles is stored.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();
  };

 private:
  /// Unset for weights that are not kept.
  std::optional<std::filesystem::path> entry_for(const TandemWeightsKey& key) const;
  std::string trailer(const std::filesystem::path& entry, const void* data,
                      std::uint64_t bytes) const;
  const void* map_checked(const std::filesystem::path& entry, std::uint64_t bytes) const;
  const void* write(const std::filesystem::path& entry, const void* data,
                    std::uint64_t bytes) const;

  CacheFolder cache_;
  std::filesystem::path folder_;
  const void* plugin_code_;
  ThreadPool& threads_;
  std::atomic_flag has_warned_;
};

}  // namespace tandem::backends
