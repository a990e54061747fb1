#include "backends/disk_cache.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <vector>

#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"

namespace tandem::backends {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntryMark = "tandem-cache ";
constexpr std::size_t kDigestLength = 32;

/// An entry is this line, then the data.
std::string header(std::string_view key, std::string_view data) {
  return fmt::format("{}1 {} {}\n", kEntryMark, digest(key), digest(data));
}

struct CacheFile {
  std::pair<std::time_t, long> used;
  std::uint64_t bytes;
  fs::path path;

  bool operator<(const CacheFile& other) const { return used < other.used; }
  /// Weights that are being written, or whose writer has died.
  bool is_draft() const {
    return path.extension().native().starts_with(kWeightsExtension + std::string("-"));
  }
  bool has_weights() const { return path.extension() == kWeightsExtension || is_draft(); }
  /// The user may have named a folder that other programs fill with digests too.
  bool is_ours() const {
    if (has_weights()) return true;
    std::string start(kEntryMark.size(), '\0');
    std::ifstream(path).read(start.data(), std::ssize(start));
    return start == kEntryMark;
  }
};

std::vector<CacheFile> files_named_as_entries(const fs::path& cache) {
  std::vector<CacheFile> files;
  std::error_code absent;
  for (const fs::directory_entry& folder : fs::directory_iterator(cache, absent)) {
    for (const fs::directory_entry& file : fs::directory_iterator(folder, absent)) {
      const std::string name = file.path().stem();
      struct stat status{};
      if (name.size() != kDigestLength ||
          name.find_first_not_of("0123456789abcdef") != std::string::npos ||
          lstat(file.path().c_str(), &status) != 0 || !S_ISREG(status.st_mode))
        continue;
      files.push_back({std::max(std::pair(status.st_atim.tv_sec, status.st_atim.tv_nsec),
                                std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec)),
                       static_cast<std::uint64_t>(status.st_size), file.path()});
    }
  }
  return files;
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

void trim_cache(const CacheFolder& cache, std::uint64_t room) noexcept {
  if (cache.path.empty()) return;
  try {
    std::vector<CacheFile> files = files_named_as_entries(cache.path);
    std::sort(files.begin(), files.end());
    std::uint64_t total = room;
    for (const CacheFile& file : files) total += file.bytes;
    constexpr std::time_t kAbandonedSeconds = 600;
    const std::time_t now = std::time(nullptr);
    for (const CacheFile& file : files) {
      if (file.is_draft() ? now - file.used.first < kAbandonedSeconds : total <= cache.most_bytes)
        continue;
      // A process that has the file mapped keeps its pages.
      if (std::error_code gone; file.is_ours()) fs::remove(file.path, gone);
      total -= file.bytes;
    }
  } catch (const std::exception& error) {
    log_warning(fmt::format("cannot trim the cache: {}", error.what()));
  }
}

}  // namespace tandem::backends
