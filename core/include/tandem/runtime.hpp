// The plugins, devices and threads that models share.
#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <tandem/config.hpp>
#include <tandem/error.hpp>
#include <tandem/model.hpp>
#include <tandem/network.hpp>
#include <tandem/plan.hpp>
#include <vector>

namespace tandem {

struct DeviceInfo {
  std::string name;  ///< "opencl:0"
  std::string description;
  std::string kind;    ///< "cpu", "gpu" or "accelerator"
  std::string memory;  ///< "host", "shared" or "device"
  bool only_when_named = false;
};

struct PluginInfo {
  std::filesystem::path file;
  std::string name;  ///< Empty if the file could not be loaded.
  std::string version;
  std::string refusal;  ///< Why the plugin is not in use; empty if it is.
  std::vector<DeviceInfo> devices;
};

/// A handle that any number of threads may use at once.
class TANDEM_API Runtime {
 public:
  explicit Runtime(const Config& config = {});

  /// Starts every plugin that was found, to list its devices.
  std::vector<PluginInfo> plugins() const;

  /// The threads of the `cpu` device.
  unsigned thread_count() const;

  /// The plan that `load` would follow. With a choice of devices and no cached plan, both measure.
  Plan plan(const Network& network) const;
  Model load(const Network& network) const;
  /// After a stop is requested, it measures and compiles nothing further, and throws Cancelled.
  Model load(const Network& network, const std::stop_token& stop) const;
  Model load(const std::filesystem::path& file, const InputShapes& shapes = {}) const;

 private:
  friend struct Internals;
  struct State;

  std::shared_ptr<State> state_;
};

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

/// For the whole process. Logs go to standard error, from kInfo up by default.
TANDEM_API void set_log_level(LogLevel level);

}  // namespace tandem
