// The sections of the doctor's report.
#pragma once

#include <tandem/config.hpp>

#include "report.hpp"

namespace tandem::app::doctor {

/// No step that has started is stopped sooner, since a driver may compile for this long.
constexpr double kShortestLimitSeconds = 20;

struct Device {
  std::string name;
  std::string plugin;
  std::filesystem::path plugin_file;
  bool has_host_memory = false;
};

/// The plugin that a config means by this name.
std::string plugin_named(const std::string& name);

void report_machine(Report& report);
/// Lists them all, and gives those that the config would use, with CPUs first.
std::vector<Device> report_devices(Report& report, const Config& config);
void report_checks(Report& report, const Config& config, const std::vector<Device>& devices,
                   double seconds);
void report_hand_overs(Report& report, const Config& config, const std::vector<Device>& devices);
void report_networks(Report& report, const Config& config, const std::vector<Device>& devices,
                     double seconds);

}  // namespace tandem::app::doctor
