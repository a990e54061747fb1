// A folder of entries that can always be made again, shared by any number of processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tandem::backends {

/// The whole cache, which has a folder for each plugin and one for the planner.
struct CacheFolder {
  std::filesystem::path path;  ///< Empty for no cache.
  std::uint64_t most_bytes = 0;
};

inline constexpr const char* kWeightsExtension = ".weights";

/// TANDEM_CACHE_DIR, or `tandem` in the user's cache folder. Empty if there is neither.
std::filesystem::path default_cache_folder();

/// Neither throws: a cache that does not work costs time, not results. An empty folder is no cache.
std::optional<std::string> load_cached(const std::filesystem::path& folder, std::string_view key);
void store_cached(const std::filesystem::path& folder, std::string_view key, std::string_view data);

/// Deletes the entries that were used longest ago, until there is room for so many more bytes. It
/// leaves any other file alone.
void trim_cache(const CacheFolder& cache, std::uint64_t room) noexcept;

}  // namespace tandem::backends
