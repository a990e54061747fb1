// Reading and replacing files, with errors that name the file and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

namespace tandem {

/// An open regular file that several threads may read. It goes on giving the same bytes after its
/// path is replaced, and fails if it is rewritten in place.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  /// Fills all of `destination`.
  void read(std::uint64_t offset, std::span<std::byte> destination) const;
  /// The same in every process while the file is unchanged, and never the same after a change.
  /// Empty where that cannot be promised, as for a file that is still being written.
  const std::string& identity() const;

 private:
  std::string find_identity() const;

  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
  std::int64_t modified_ns_ = 0;
  mutable std::once_flag identified_;
  mutable std::string identity_;
};

/// For settings, lists and cache entries. Refuses a file that is too large to be one.
std::string read_file(const std::filesystem::path& path);

/// Readers see the old file or the whole new one, and a failure leaves the old one.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(std::ostream&)>& write);
void replace_file(const std::filesystem::path& path, std::string_view content);
/// For a process that is about to end: removes the new files that are not whole yet. Any later
/// replace_file waits for ever.
void abandon_drafts();

}  // namespace tandem
