// What a runtime loads, and where layers run. docs/configuration.md describes the file.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tandem/error.hpp>
#include <vector>

namespace tandem {

/// Puts the layers whose names match a glob on a device. `*` also matches `/`.
struct Pin {
  std::string pattern;
  std::string device;
};

struct PluginConfig {
  bool enabled = true;
  std::map<std::string, std::string> options;
};

enum class Precision { kFloat32, kFloat16, kBfloat16 };

struct TANDEM_API Config {
  static Config load(const std::filesystem::path& toml_file);

  /// Searched before the folder of the installed plugins.
  std::vector<std::filesystem::path> plugin_folders;
  /// Loaded first. One that cannot be loaded is an error.
  std::vector<std::filesystem::path> plugin_files;
  /// By plugin name; `cpu` stands for `neon` or `x86`.
  std::map<std::string, PluginConfig> plugins;

  /// In order of preference, and strict: nothing else runs a layer. Empty means every real device.
  std::vector<std::string> devices;
  /// The last match wins.
  std::vector<Pin> pins;

  /// 0 means every core that the process may use.
  unsigned threads = 0;
  /// A device that lacks it computes in float32, and the plan says so.
  Precision precision = Precision::kFloat32;
  /// For compiled kernels. Unset means the user's cache folder, and empty means no cache.
  std::optional<std::filesystem::path> cache_folder;
};

}  // namespace tandem
