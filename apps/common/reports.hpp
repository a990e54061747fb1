// The parts of a result that several subcommands, or the Python package, give.
#pragma once

#include <chrono>
#include <string>
#include <tandem/runtime.hpp>
#include <tandem/verify.hpp>

#include "common/json.hpp"

namespace tandem::app {

/// Its device, or its shares as a pin would state them.
std::string device_text(const Plan::Layer& layer);

/// "5 layers on x86:0, 2 layers on opencl:0".
std::string placement_summary(const Plan& plan);
/// The number of layers on each device.
Json placement_json(const Plan& plan);
Json candidates_json(const Plan& plan);
Json::Object plan_json(const Plan& plan);
Json::Object devices_json(const std::vector<PluginInfo>& plugins);
Json::Object verdict_json(const Verdict& verdict);

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

/// Interpolated between neighbours, as NumPy does. A share of 0.5 gives the median.
double quantile(std::vector<double> values, double share);

}  // namespace tandem::app
