#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <fstream>
#include <mutex>
#include <set>
#include <system_error>

#include "base/digest.hpp"
#include "base/fail.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

std::string last_cause() { return std::generic_category().message(errno); }

std::int64_t in_ns(const timespec& time) {
  return time.tv_sec * std::int64_t{1'000'000'000} + time.tv_nsec;
}

std::int64_t modified_ns(const struct stat& status) { return in_ns(status.st_mtim); }

/// Linux grants a read lease only on a file that nobody has open for writing.
bool is_open_for_writing(int descriptor) {
  // A writer that comes meanwhile raises this signal. Unlike the usual one, it is ignored.
  if (fcntl(descriptor, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(descriptor, F_SETLEASE, F_UNLCK);
  return false;
}

void write_to(const fs::path& file, const fs::path& shown,
              const std::function<void(std::ostream&)>& write) {
  std::ofstream stream(file, std::ios::binary);
  stream.imbue(std::locale::classic());
  if (stream) write(stream);
  if (stream) stream.close();
  if (!stream) fail("{}: cannot write: {}", shown.string(), last_cause());
}

struct Drafts {
  std::mutex mutex;
  std::set<fs::path> paths;
  unsigned serial = 0;
};

/// Never destroyed, since a signal may come during exit.
Drafts& drafts() {
  static auto* const all = new Drafts;
  return *all;
}

/// A new file beside its target, which is removed unless it takes that one's place.
class Draft {
 public:
  Draft(fs::path target, fs::path shown) : target_(std::move(target)), shown_(std::move(shown)) {
    const std::lock_guard lock(drafts().mutex);
    path_ = target_.parent_path() / fmt::format(".tandem-{}-{}.tmp", getpid(), drafts().serial++);
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    require(descriptor_ >= 0);
    drafts().paths.insert(path_);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    const std::lock_guard lock(drafts().mutex);
    close(descriptor_);
    unlink(path_.c_str());
    drafts().paths.erase(path_);
  }

  const fs::path& path() const { return path_; }

  void publish() const {
    if (struct stat old{}; stat(target_.c_str(), &old) == 0)
      fchmod(descriptor_, old.st_mode & 0777);
    // Or a power cut could leave the new name on an empty file.
    require(fdatasync(descriptor_) == 0);
    const std::lock_guard lock(drafts().mutex);
    require(rename(path_.c_str(), target_.c_str()) == 0);
  }

 private:
  void require(bool has_worked) const {
    if (!has_worked) fail("{}: cannot write: {}", shown_.string(), last_cause());
  }

  fs::path target_;
  fs::path shown_;
  fs::path path_;
  int descriptor_;
};

}  // namespace

// O_NONBLOCK, because opening a pipe would wait for a writer.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("{}: cannot open: {}", path_.string(), last_cause());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail("{}: is {}", path_.string(),
         S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  size_ = status.st_size;
  modified_ns_ = modified_ns(status);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::uint64_t offset, std::span<std::byte> destination) const {
  if (offset > size_ || destination.size() > size_ - offset) {
    fail("{}: is cut short: it has {} bytes, but {} are needed at offset {}", path_.string(), size_,
         destination.size(), offset);
  }
  while (!destination.empty()) {
    const ssize_t count =
        pread(descriptor_, destination.data(), destination.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot read: {}", path_.string(), last_cause());
    if (count == 0) break;
    destination = destination.subspan(count);
    offset += count;
  }
  struct stat status{};
  if (!destination.empty() || fstat(descriptor_, &status) != 0 ||
      static_cast<std::uint64_t>(status.st_size) != size_ || modified_ns(status) != modified_ns_) {
    fail("{}: changed while it was in use; load it again", path_.string());
  }
}

const std::string& InputFile::identity() const {
  std::call_once(identified_, [&] { identity_ = find_identity(); });
  return identity_;
}

// A program can set a file's time of modification, but not its time of change, which each write
// sets. That tells two contents apart, except in the cases below.
std::string InputFile::find_identity() const {
  timespec tick{};
  struct stat status{};
  clock_gettime(CLOCK_REALTIME_COARSE, &tick);
  // A write through a mapping need not set any time.
  if (is_open_for_writing(descriptor_) || fstat(descriptor_, &status) != 0) return {};
  // FAT has coarse times, and read-only images have made-up ones.
  constexpr std::int64_t kCoarseNs = 10'000'000;
  const std::int64_t changed_ns = in_ns(status.st_ctim);
  if (changed_ns % kCoarseNs == 0) return {};
  // Another write in the same tick would get the same time, and no later process can open a file
  // that has no name.
  if (changed_ns >= in_ns(tick) || status.st_nlink == 0) return {};

  // Some file systems only repeat the time of modification.
  constexpr std::size_t kSamples = 8;
  constexpr std::size_t kSampleBytes = 64;
  std::array<std::byte, kSamples * kSampleBytes> samples{};
  for (std::size_t i = 0; i < kSamples; ++i) {
    const std::uint64_t offset = size_ / kSamples * i;
    read(offset, {&samples[i * kSampleBytes], std::min(kSampleBytes, size_ - offset)});
  }
  // The device's number is left out, since a container gets another at each start.
  return digest(fmt::format("{} {} {} {} {}", status.st_ino, size_, modified_ns_, changed_ns,
                            digest(samples)));
}

std::string read_file(const fs::path& path) {
  constexpr std::uint64_t kMostMebibytes = 512;
  const InputFile file(path);
  if (file.size() > kMostMebibytes << 20) {
    fail("{}: has {} bytes, and the limit for this kind of file is {} MiB", path.string(),
         file.size(), kMostMebibytes);
  }
  std::string content(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(content)));
  return content;
}

void replace_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  std::error_code error;
  // A rename would put a file in the place of /dev/null, a pipe or a link.
  if (fs::is_other(path, error)) return write_to(path, path, write);
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) fail("{}: cannot write: {}", path.string(), error.message());

  const Draft draft(target, path);
  write_to(draft.path(), path, write);
  draft.publish();
}

void abandon_drafts() {
  drafts().mutex.lock();
  for (const fs::path& path : drafts().paths) unlink(path.c_str());
}

void replace_file(const fs::path& path, std::string_view content) {
  replace_file(path, [&](std::ostream& stream) { stream << content; });
}

}  // namespace tandem
