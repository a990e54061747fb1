// The control groups through which a container limits this process.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace tandem {

inline constexpr const char* kOwnControlGroups = "/proc/self/cgroup";
inline constexpr const char* kControlGroupRoot = "/sys/fs/cgroup";

/// The folders of the groups that `membership` lists, and of those above them, which bind it too.
inline std::vector<std::filesystem::path> control_group_folders(
    const std::filesystem::path& membership, const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {  // "ID:CONTROLLERS:PATH"
    const std::size_t controllers = line.find(':') + 1;
    const std::size_t path = line.find(':', controllers) + 1;
    std::filesystem::path folder = root / line.substr(controllers, path - controllers - 1);
    for (const std::filesystem::path& part : std::filesystem::path(line.substr(path))) {
      folders.push_back(folder /= part.relative_path());
    }
  }
  return folders;
}

}  // namespace tandem
