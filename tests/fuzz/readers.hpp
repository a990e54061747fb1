// Tandem's readers of files, as libFuzzer and the seeded tests call them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tandem::test {

struct FileReader {
  std::string name;
  /// Valid files to start from.
  std::vector<std::string> (*seeds)();
  void (*read)(const std::filesystem::path& file);

  /// Whether it takes a file of these bytes. Any exception but a refusal passes on.
  bool accepts(const std::string& content) const;
};

const std::vector<FileReader>& file_readers();

}  // namespace tandem::test
