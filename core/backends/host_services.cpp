#include "backends/host_services.hpp"

#include "backends/disk_cache.hpp"
#include "base/log.hpp"

namespace tandem::backends {
namespace {

HostServices& self(const TandemHost* host) { return *static_cast<HostServices*>(host->host_data); }

std::string_view view(const void* data, std::uint64_t bytes) {
  return {static_cast<const char*>(data), bytes};
}

}  // namespace

HostServices::HostServices(const TandemPluginApi& plugin, std::shared_ptr<ThreadPool> threads,
                           const CacheFolder& cache)
    : plugin_name_(plugin.name),
      threads_(std::move(threads)),
      cache_(cache),
      cache_folder_(cache.path.empty() ? cache.path : cache.path / plugin_name_),
      weights_(cache, plugin, *threads_) {
  abi_.size = sizeof abi_;
  abi_.abi_minor = TANDEM_ABI_MINOR;
  abi_.host_data = this;
  abi_.log = [](const TandemHost* host, std::int32_t level, const char* message) {
    const auto write = level <= TANDEM_LOG_DEBUG     ? log_debug
                       : level == TANDEM_LOG_INFO    ? log_info
                       : level == TANDEM_LOG_WARNING ? log_warning
                                                     : log_error;
    write(self(host).plugin_name_ + ": " + message);
  };
  abi_.thread_count = [](const TandemHost* host) { return self(host).threads_->thread_count(); };
  abi_.parallel_for = [](const TandemHost* host, std::uint64_t count,
                         void (*body)(void*, std::uint64_t), void* context) {
    self(host).threads_->parallel_for(count, body, context);
  };
  abi_.cache_load = [](const TandemHost* host, const void* key, std::uint64_t key_bytes,
                       void (*receive)(void*, const void*, std::uint64_t), void* context) {
    const auto entry = load_cached(self(host).cache_folder_, view(key, key_bytes));
    if (entry) receive(context, entry->data(), entry->size());
  };
  abi_.cache_store = [](const TandemHost* host, const void* key, std::uint64_t key_bytes,
                        const void* data, std::uint64_t bytes) {
    // Only once, since a first load stores hundreds of small entries.
    if (!self(host).has_trimmed_.test_and_set()) trim_cache(self(host).cache_, bytes);
    store_cached(self(host).cache_folder_, view(key, key_bytes), view(data, bytes));
  };
  abi_.get_extension = [](const TandemHost* /*host*/, const char* name) -> const void* {
    static constexpr TandemWeightCacheApi kWeights{
        .size = sizeof(TandemWeightCacheApi),
        .load = [](const TandemHost* host,
                   const TandemWeightsKey* key) { return self(host).weights_.load(*key); },
        .store = [](const TandemHost* host, const TandemWeightsKey* key,
                    const void* data) { return self(host).weights_.store(*key, data); },
        .release = WeightCache::release};
    return std::string_view(name) == TANDEM_EXTENSION_WEIGHT_CACHE ? &kWeights : nullptr;
  };
}

}  // namespace tandem::backends
