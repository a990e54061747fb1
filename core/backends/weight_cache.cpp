#include "backends/weight_cache.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <memory>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "backends/library.hpp"
#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "graph/constant.hpp"

namespace tandem::backends {
namespace {

namespace fs = std::filesystem;

/// An entry is the weights, which so start on a huge page, and then a line that begins with this.
constexpr std::string_view kWeightsFormat = "tandem-weights 1";
/// Fewer are packed as quickly as a file is opened and checked.
constexpr std::uint64_t kLeastWeightBytes = 64 << 10;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

thread_local int pauses = 0;

void require_call(bool has_worked) {
  if (!has_worked) throw Error(std::generic_category().message(errno));
}

struct OpenEntry {
  explicit OpenEntry(int opened) : number(opened) { require_call(opened >= 0); }
  OpenEntry(const OpenEntry&) = delete;
  OpenEntry& operator=(const OpenEntry&) = delete;
  ~OpenEntry() { close(number); }

  int number;
};

struct Unmap {
  std::size_t bytes = 0;
  void operator()(void* address) const { munmap(address, bytes); }
};
using Mapping = std::unique_ptr<void, Unmap>;

/// Fresh memory at an address that allows huge pages, which only recent kernels choose unasked.
Mapping map_memory(std::size_t bytes, int access) {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t length = (bytes + page - 1) / page * page;
  std::size_t room = length + kHugePageBytes;
  void* const reserved = mmap(nullptr, room, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require_call(reserved != MAP_FAILED);
  void* start = reserved;
  std::align(kHugePageBytes, length, start, room);
  munmap(reserved, length + kHugePageBytes - room);
  munmap(static_cast<std::byte*>(start) + length, room - length);
  madvise(start, length, MADV_HUGEPAGE);
  return {start, Unmap{length}};
}

Mapping map_entry(const OpenEntry& file, std::size_t bytes) {
  Mapping mapping = map_memory(bytes, PROT_NONE);
  void* const start = mapping.get();
  require_call(mmap(start, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, file.number, 0) == start);
  madvise(start, bytes, MADV_HUGEPAGE);
  return mapping;
}

/// Once the start of a huge page has been read, reading its middle causes no page fault.
bool is_a_huge_page(char* page) {
  const auto faults_after_reading = [](const volatile char* address) {
    [[maybe_unused]] const char content = *address;
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
  };
  const auto before = faults_after_reading(page);
  const bool is_huge = faults_after_reading(page + kHugePageBytes / 2) == before;
  // Or it would count towards the process's memory beside the block that was packed.
  madvise(page, kHugePageBytes, MADV_DONTNEED);
  return is_huge;
}

bool is_mostly_in_small_pages(const Mapping& entry, std::size_t bytes) {
  const std::size_t pages = bytes / kHugePageBytes;
  const std::size_t samples = std::min<std::size_t>(pages, 8);
  std::size_t huge = 0;
  for (std::size_t i = 0; i < samples; ++i) {
    if (is_a_huge_page(static_cast<char*>(entry.get()) + i * pages / samples * kHugePageBytes))
      ++huge;
  }
  return 2 * huge < samples;
}

/// Some file systems map only small pages, with which runs take up to a tenth longer.
bool is_faster_as_a_copy(const Mapping& entry, std::size_t bytes) {
  static const bool kMemoryHasHugePages = [] {
    std::string modes;
    std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
    return !modes.empty() && modes.find("[never]") == std::string::npos;
  }();
  return kMemoryHasHugePages && is_mostly_in_small_pages(entry, bytes);
}

/// What cannot be read stays zero, for the checksum to find.
Mapping copy_entry(const OpenEntry& file, std::size_t bytes, ThreadPool& threads) {
  Mapping copy = map_memory(bytes, PROT_READ | PROT_WRITE);
  struct Copying {
    int descriptor;
    std::span<char> all;
  } copying{file.number, {static_cast<char*>(copy.get()), bytes}};
  const auto copy_page = [](void* context, std::uint64_t i) {
    const auto& [descriptor, all] = *static_cast<Copying*>(context);
    const std::size_t offset = i * kHugePageBytes;
    [[maybe_unused]] const ssize_t count =
        pread(descriptor, &all[offset], std::min(kHugePageBytes, all.size() - offset),
              static_cast<off_t>(offset));
  };
  threads.parallel_for((bytes + kHugePageBytes - 1) / kHugePageBytes, copy_page, &copying);
  return copy;
}

/// If another machine deletes a file that is mapped here, the next page fault ends this process.
bool is_remote(const struct statfs& system) {
  // NFS, SMB, CIFS, SMB2, FUSE, Ceph, AFS, Lustre and GPFS.
  constexpr std::array<std::uint32_t, 9> kTypes{0x6969,     0x517B,     0xFF534D42,
                                                0xFE534D42, 0x65735546, 0x00C36400,
                                                0x5346414F, 0x0BD00BD0, 0x47504653};
  return std::ranges::count(kTypes, static_cast<std::uint32_t>(system.f_type)) != 0;
}

void write_all(const OpenEntry& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.number, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    require_call(count > 0);
    bytes.remove_prefix(count);
  }
}

}  // namespace

WeightCache::Pause::Pause() { ++pauses; }
WeightCache::Pause::~Pause() { --pauses; }

WeightCache::WeightCache(CacheFolder cache, const TandemPluginApi& plugin, ThreadPool& threads)
    : cache_(std::move(cache)),
      folder_(cache_.path / plugin.name),
      plugin_code_(reinterpret_cast<const void*>(plugin.create)),
      threads_(threads) {}

std::optional<fs::path> WeightCache::entry_for(const TandemWeightsKey& key) const {
  if (cache_.path.empty() || key.bytes < kLeastWeightBytes || key.bytes >= cache_.most_bytes)
    return std::nullopt;
  // The runtime computes some constants, and the plugin packs them.
  const std::string runtime = build_id(kWeightsFormat.data());
  const std::string plugin = build_id(plugin_code_);
  const std::span ids(key.constant_ids, key.constant_count);
  if (runtime.empty() || plugin.empty() || !std::ranges::all_of(ids, graph::Constant::is_lasting)) {
    log_debug("weights are not cached, since a later process could not recognise them");
    return std::nullopt;
  }
  const std::string name = digest(fmt::format(
      "{} {} {} {} {} {}", kWeightsFormat, runtime, plugin, key.bytes, digest(std::as_bytes(ids)),
      digest({static_cast<const std::byte*>(key.format), key.format_bytes})));
  return folder_ / (name + kWeightsExtension);
}

std::string WeightCache::trailer(const fs::path& entry, const void* data,
                                 std::uint64_t bytes) const {
  struct Parts {
    std::string_view all;
    std::vector<std::uint64_t> hashes;
  };
  constexpr std::size_t kPartBytes = 1 << 20;
  Parts parts{{static_cast<const char*>(data), bytes},
              std::vector<std::uint64_t>((bytes + kPartBytes - 1) / kPartBytes)};
  const auto hash_part = [](void* context, std::uint64_t i) {
    auto& [all, hashes] = *static_cast<Parts*>(context);
    hashes[i] = hash64(all.substr(i * kPartBytes, kPartBytes));
  };
  threads_.parallel_for(parts.hashes.size(), hash_part, &parts);
  return fmt::format("{} {} {}\n", kWeightsFormat, entry.stem().string(),
                     digest(std::as_bytes(std::span(parts.hashes))));
}

const void* WeightCache::map_checked(const fs::path& entry, std::uint64_t bytes) const {
  const OpenEntry file(open(entry.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string stated(trailer(entry, nullptr, 0).size() + 1, '\0');
  const ssize_t count = pread(file.number, stated.data(), stated.size(), static_cast<off_t>(bytes));
  require_call(count >= 0);
  if (count + 1 != std::ssize(stated)) fail("it has the wrong size");
  stated.pop_back();
  Mapping mapping = map_entry(file, bytes);
  if (is_faster_as_a_copy(mapping, bytes)) {
    mapping.reset();
    mapping = copy_entry(file, bytes, threads_);
  }
  if (stated != trailer(entry, mapping.get(), bytes)) fail("it is damaged");
  // The entries that were used longest ago are dropped first.
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  futimens(file.number, times.data());
  return mapping.release();
}

const void* WeightCache::write(const fs::path& entry, const void* data, std::uint64_t bytes) const {
  fs::create_directories(folder_);
  struct statfs system{};
  require_call(statfs(folder_.c_str(), &system) == 0);
  if (is_remote(system)) {
    log_debug("weights are not cached on a file system that other machines may change");
    return nullptr;
  }
  const std::string last_line = trailer(entry, data, bytes);
  const std::uint64_t size = bytes + last_line.size();
  // Writing beyond this limit would raise a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
    fail("the process may not write so large a file");
  trim_cache(cache_, size);
  if (fs::space(folder_).available < 2 * size) fail("the disk is nearly full");

  // Only its owner can read it, since the model may be private. It is not synchronised with the
  // disk: the checksum finds what a power cut leaves.
  std::string draft = entry.string() + "-XXXXXX";
  const OpenEntry file(mkostemp(draft.data(), O_CLOEXEC));
  try {
    fallocate(file.number, 0, 0, static_cast<off_t>(size));  // Only for speed.
    write_all(file, {static_cast<const char*>(data), bytes});
    write_all(file, last_line);
    require_call(fchmod(file.number, S_IRUSR) == 0 && rename(draft.c_str(), entry.c_str()) == 0);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
  Mapping mapping = map_entry(file, bytes);
  return is_faster_as_a_copy(mapping, bytes) ? nullptr : mapping.release();
}

const void* WeightCache::load(const TandemWeightsKey& key) noexcept {
  std::optional<fs::path> entry;
  try {
    entry = entry_for(key);
    if (std::error_code absent; !entry || !fs::exists(*entry, absent)) return nullptr;
    const void* data = map_checked(*entry, key.bytes);
    log_debug(fmt::format("took {} bytes of packed weights from {}", key.bytes, entry->string()));
    return data;
  } catch (const std::exception& error) {
    log_warning(fmt::format("a cache entry will be rebuilt: {}: {}",
                            entry.value_or(folder_).string(), error.what()));
    return nullptr;
  }
}

const void* WeightCache::store(const TandemWeightsKey& key, const void* data) noexcept {
  try {
    const std::optional<fs::path> entry = pauses == 0 ? entry_for(key) : std::nullopt;
    return entry ? write(*entry, data, key.bytes) : nullptr;
  } catch (const std::exception& error) {
    if (!has_warned_.test_and_set())
      log_warning(fmt::format("cannot add to the cache: {}: {}", folder_.string(), error.what()));
    return nullptr;
  }
}

void WeightCache::release(const void* address, std::uint64_t bytes) {
  Unmap{bytes}(const_cast<void*>(address));
}

}  // namespace tandem::backends
