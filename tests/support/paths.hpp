// Where tests find and put files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tandem::test {

std::filesystem::path source_path(std::string_view relative);
std::filesystem::path build_path(std::string_view relative);
/// In the optional folder of real models and pictures.
std::filesystem::path shared_path(std::string_view relative);

/// The command that runs the build's programs; empty if they run as they are.
std::string emulator();

std::string read_text(const std::filesystem::path& file);
std::ptrdiff_t entries_in(const std::filesystem::path& folder);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  /// Creates the folders on the way, and returns the file's path.
  std::filesystem::path write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tandem::test

#define SKIP_WITHOUT_SHARED_DATA()                                        \
  SKIP_UNLESS(std::filesystem::exists(tandem::test::shared_path("data")), \
              "the folder of real models and pictures is absent")
