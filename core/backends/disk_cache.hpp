// A folder of entries that can always be made again, shared by any number of processes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tandem::backends {

/// TANDEM_CACHE_DIR, or `tandem` in the user's cache folder. Empty if there is neither.
std::filesystem::path default_cache_folder();

/// Neither throws: a cache that does not work costs time, not results. An empty folder is no cache.
std::optional<std::string> load_cached(const std::filesystem::path& folder, std::string_view key);
void store_cached(const std::filesystem::path& folder, std::string_view key, std::string_view data);

}  // namespace tandem::backends
