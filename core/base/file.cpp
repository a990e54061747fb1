#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/fail.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

std::string last_cause() { return std::generic_category().message(errno); }

std::int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * std::int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
}

void write_to(const fs::path& file, const fs::path& shown,
              const std::function<void(std::ostream&)>& write) {
  std::ofstream stream(file, std::ios::binary);
  stream.imbue(std::locale::classic());
  if (stream) write(stream);
  if (stream) stream.close();
  if (!stream) fail("{}: cannot write: {}", shown.string(), last_cause());
}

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

std::string read_file(const fs::path& path) {
  const InputFile file(path);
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

  static std::atomic<unsigned> serial;
  const fs::path draft = fmt::format("{}.{}-{}.tmp", target.string(), getpid(), serial++);
  try {
    write_to(draft, path, write);
    fs::rename(draft, target, error);
    if (error) fail("{}: cannot write: {}", path.string(), error.message());
  } catch (...) {
    fs::remove(draft, error);
    throw;
  }
}

void replace_file(const fs::path& path, std::string_view content) {
  replace_file(path, [&](std::ostream& stream) { stream << content; });
}

}  // namespace tandem
