// What a runtime loads, and where layers run. docs/configuration.md describes the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tandem/error.hpp>
#include <tandem/tensor.hpp>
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
  /// Runs it in a child process, where a crash or hang is an error and not the application's end.
  bool isolate = false;
  /// How long an isolated plugin may take over one call, before it counts as hung.
  double deadline_seconds = 60;
};

enum class Precision { kFloat32, kFloat16, kBfloat16 };

/// Asks for a precision in the layers whose names match a glob.
struct LayerPrecision {
  std::string pattern;
  Precision precision = Precision::kFloat32;
};

/// The sizes that a dimension may take, both ends included. Equal ends fix it.
struct DimensionRange {
  std::int64_t min = 0;
  std::int64_t max = 0;

  bool operator==(const DimensionRange&) const = default;
};

/// By the names that a model's file gives to the open dimensions of its inputs.
using Dimensions = std::map<std::string, DimensionRange>;

enum class Goal {
  kLatency,     ///< The shortest time for one request.
  kThroughput,  ///< The most requests a second through Model::submit.
  kListed,      ///< Measure nothing: each layer goes to the first listed device that takes it.
};

struct TANDEM_API Config {
  static Config load(const std::filesystem::path& toml_file);

  /// Sets an entry of `memory` from a size such as "512M". K, M and G are powers of 1024.
  void limit_memory(const std::string& device, const std::string& size);

  /// Searched before the folder of the installed plugins.
  std::vector<std::filesystem::path> plugin_folders;
  /// Loaded first. One that cannot be loaded is an error.
  std::vector<std::filesystem::path> plugin_files;
  /// By plugin name; `cpu` stands for `neon` or `x86`.
  std::map<std::string, PluginConfig> plugins;

  /// Each is a device of this name: the CPU plugin on these cores. They take the place of `cpu`.
  std::map<std::string, std::vector<unsigned>> core_groups;

  /// Strict: nothing else runs a layer. Empty means every real device.
  std::vector<std::string> devices;
  /// The last match wins.
  std::vector<Pin> pins;
  /// When a device fails, a model is planned again without it. See Model::fallbacks.
  bool fallback = false;

  Goal goal = Goal::kLatency;
  /// Once measuring has taken this long, the planner goes on with the plugins' estimates.
  double planning_seconds = 30;
  /// A saved plan to follow, with no measuring.
  std::optional<std::filesystem::path> plan_file;
  /// Submitted requests that may be unfinished at once. 0 means enough to keep the devices busy.
  unsigned max_in_flight = 0;

  /// 0 means every core that the process may use.
  unsigned threads = 0;
  /// A device that lacks it computes in float32, and the plan says so.
  Precision precision = Precision::kFloat32;
  /// Exceptions to that. The last match wins.
  std::vector<LayerPrecision> layer_precisions;
  /// For packed weights, compiled kernels, costs and plans. Unset means the user's cache folder,
  /// and empty means no cache.
  std::optional<std::filesystem::path> cache_folder;

  /// For each model that has a dimension of the name, unless its LoadOptions gave one.
  Dimensions dimensions{};

  /// The cache folder's size. The entries that were used longest ago make room for others.
  unsigned cache_mebibytes = 4096;

  /// By device, the most bytes that this runtime's models may hold there. Layers that do not fit
  /// run elsewhere.
  std::map<std::string, std::uint64_t> memory{};
  /// Moves work between the devices of a measured plan when their speeds change. Results may then
  /// differ in their last bits from one request to the next.
  bool adapt = true;
  /// Above 0, loading chooses each layer's precision: the fastest way in which no output on any of
  /// the `samples` has a larger relative L2 error against float32.
  double max_error = 0;
  /// Each has all of a model's inputs, in order.
  std::vector<std::vector<Tensor>> samples{};
};

}  // namespace tandem
