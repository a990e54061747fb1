// The options with which every program chooses its plugins, devices and threads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <tandem/config.hpp>
#include <vector>

#include "common/command_line.hpp"

namespace tandem::app {

struct RuntimeOptions {
  /// --config, --plugin, --plugin-option, --devices, --pin, --threads, --verbose and --quiet.
  void declare(Command& command);
  /// --precision, which is apart because the graph_* programs call it --type.
  void declare_precision(Command& command);

  /// The config file with the flags over it. Also sets the log level.
  Config apply() const;

  struct PluginOption {
    std::string plugin;
    std::string name;
    std::string value;
  };

  std::optional<std::filesystem::path> config_file;
  std::vector<std::filesystem::path> plugin_files;
  std::vector<PluginOption> plugin_options;
  std::vector<std::string> devices;
  std::vector<Pin> pins;
  std::optional<unsigned> threads;
  std::optional<Precision> precision;
  bool verbose = false;
  bool quiet = false;
};

}  // namespace tandem::app
