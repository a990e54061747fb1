// The conformance suite behind `tandem check-plugin`.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <tandem/error.hpp>
#include <vector>

namespace tandem::check {

struct Settings {
  std::filesystem::path plugin_file;
  std::map<std::string, std::string> options;
  unsigned device = 0;
  unsigned threads = 0;
  /// Globs over case names. The last match wins, and one that starts with '!' takes cases away.
  std::vector<std::string> cases;
  /// Globs, likewise, for the cases that the plugin may not decline.
  std::vector<std::string> required;
  /// A step that takes longer counts as a hang.
  double timeout_s = 60;
  bool query_only = false;
  bool speed = false;
  /// A folder of further cases, in the layout of ONNX's test data. They are named recorded/...
  std::filesystem::path recorded_cases;
};

enum class Outcome {
  kPassed,
  kClaimed,  ///< With `query_only`, in place of a run.
  kDeclined,
  kSkipped,  ///< It concerns something that the device does not have.
  kFailed,
};

struct Timing {
  double milliseconds = 0;  ///< 0 unless the case was timed.
  double work = 0;          ///< Arithmetic operations, done the plain way.
};

struct Result {
  std::string name;
  std::string group;  ///< Its row of the support table.
  std::string hint;   ///< The value of the hint that it asks the plugin to follow, if any.
  Outcome outcome = Outcome::kPassed;
  std::string detail;
  Timing timing;
};

struct TANDEM_API Report {
  std::string plugin;
  std::string version;
  std::string device;
  std::string description;
  double peak_gflops = 0;
  std::string peak_method;
  std::vector<Result> results;

  std::size_t count(Outcome outcome) const;
};

/// Forks, so call it before the process has a second thread. `progress` gets the counts of cases
/// done and in all.
TANDEM_API Report check_plugin(const Settings& settings,
                               const std::function<void(std::size_t, std::size_t)>& progress = {});

}  // namespace tandem::check
