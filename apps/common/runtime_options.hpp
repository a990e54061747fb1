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
  /// --config, and a flag for each setting of that file that changes from run to run.
  void declare(Command& command);
  /// Only those of them that say which devices there are, and hold for any model.
  void declare_devices(Command& command);
  /// --precision, which is apart because the graph_* programs call it --type.
  void declare_precision(Command& command);

  /// The config file with the flags over it. Also sets the log level.
  Config apply() const;
  /// For many requests, where throughput takes the place of latency unless --goal asks for that.
  Config apply_for_many() const;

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
  std::map<std::string, std::vector<unsigned>> core_groups;
  std::optional<Goal> goal;
  std::optional<double> planning_seconds;
  std::optional<std::filesystem::path> plan_file;
  std::optional<unsigned> threads;
  std::optional<Precision> precision;
  std::vector<LayerPrecision> layer_precisions;
  std::vector<std::string> isolated;
  Config limits;  ///< Only its `memory` is used.
  std::optional<double> max_error;
  std::vector<std::string> samples;
  bool no_adapt = false;
  bool fallback = false;
  bool verbose = false;
  bool quiet = false;
};

}  // namespace tandem::app
