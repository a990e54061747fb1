// The tuner's options and memory, shared by the devices of a plugin.
#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tandem/sdk/host.hpp>

#include "gpu/steps.hpp"
#include "gpu/tuning_file.hpp"

namespace tandem::gpu {

// What the tuner decides about some steps.
constexpr std::string_view kWhichVariant = "launch";
constexpr std::string_view kWhetherWinograd = "winograd";
constexpr std::string_view kWhetherFused = "depthwise-fusion";

/// As a tuning file has it. Users keep those files, so its spelling must not change.
std::string tuning_problem(std::string_view question, bool half, std::span<const Step> steps);

class Tuning {
 public:
  /// Reads `tuner`, `tuner_file` and `test_tile`.
  Tuning(const sdk::Host& host, sdk::Options& options, const Catalogue& catalogue);
  /// A short tuning for one device, kept in the host's cache. It is off if there is no cache.
  Tuning(const sdk::Host& host, const std::string& device_and_driver);

  /// Whether no option says how kernels are chosen.
  bool is_left_open() const { return is_auto_ && file.path().empty() && tile == nullptr; }
  bool is_short() const { return !cache_key_.empty(); }
  void save();

  // These three warn once of each thing, and leave the file as it is.
  void report_unused(const std::string& device, const std::string& problem, const std::string& why);
  void report_unknown_problems(const std::string& device);
  void report_untuned(const std::string& device, const std::string& problem);

  Effort effort = Effort::kOff;
  const Tile* tile = nullptr;  ///< If not null, the tile of every product that can use it.
  TuningFile file;
  std::mutex mutex;  ///< Guards `file`, and keeps measurements apart.

 private:
  bool is_news(const std::string& subject);

  sdk::Host host_;
  bool is_auto_ = false;
  std::string cache_key_;
  std::mutex reporting_;
  std::set<std::string> reported_;
};

}  // namespace tandem::gpu
