#include "backends/disk_cache.hpp"

#include <cstdlib>

#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"

namespace tandem::backends {
namespace {

namespace fs = std::filesystem;

/// An entry is this line, then the data.
std::string header(std::string_view key, std::string_view data) {
  return fmt::format("tandem-cache 1 {} {}\n", digest(key), digest(data));
}

}  // namespace

fs::path default_cache_folder() {
  if (const char* chosen = std::getenv("TANDEM_CACHE_DIR")) return chosen;
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return fs::path(caches) / "tandem";
  if (const char* home = std::getenv("HOME")) return fs::path(home) / ".cache" / "tandem";
  return {};
}

std::optional<std::string> load_cached(const fs::path& folder, std::string_view key) {
  const fs::path file = folder / digest(key);
  std::error_code absent;
  if (folder.empty() || !fs::exists(file, absent)) return std::nullopt;
  try {
    const std::string entry = read_file(file);
    std::string data = entry.substr(entry.find('\n') + 1);
    if (!entry.starts_with(header(key, data))) fail("{}: is damaged", file.string());
    return data;
  } catch (const std::exception& error) {
    log_warning(fmt::format("a cache entry will be rebuilt: {}", error.what()));
    return std::nullopt;
  }
}

void store_cached(const fs::path& folder, std::string_view key, std::string_view data) {
  if (folder.empty()) return;
  try {
    fs::create_directories(folder);
    replace_file(folder / digest(key), header(key, data).append(data));
  } catch (const std::exception& error) {
    log_warning(fmt::format("cannot add to the cache: {}", error.what()));
  }
}

}  // namespace tandem::backends
