#include <memory>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/runtime_options.hpp"
#include "common/terminal.hpp"
#include "doctor/sections.hpp"
#include "io/messages.hpp"

namespace tandem::app {
namespace {

/// The share of the time that the checks may take, before anything is timed.
constexpr double kShareOfChecks = 0.4;

struct DoctorOptions {
  RuntimeOptions runtime;
  std::filesystem::path report_file = "tandem-report.txt";
  double seconds = 60;
};

/// The rest of a config, such as its pins, is about the user's own model.
Config machine_settings(const Config& given) {
  Config config;
  config.plugin_folders = given.plugin_folders;
  config.plugin_files = given.plugin_files;
  config.plugins = given.plugins;
  config.core_groups = given.core_groups;
  config.devices = given.devices;
  config.threads = given.threads;
  config.cache_folder = given.cache_folder;
  config.cache_mebibytes = given.cache_mebibytes;
  return config;
}

void examine(const DoctorOptions& options) {
  if (!(options.seconds > 0)) fail("--seconds must be above 0");
  const Config config = machine_settings(options.runtime.apply());
  set_log_level(LogLevel::kWarning);
  const Stopwatch examining;
  doctor::Report report(options.report_file);
  doctor::report_machine(report);
  if (const auto devices = doctor::report_devices(report, config); !devices.empty()) {
    doctor::report_checks(report, config, devices, kShareOfChecks * options.seconds);
    doctor::report_hand_overs(report, config, devices);
    doctor::report_networks(report, config, devices,
                            options.seconds - examining.milliseconds() / 1000);
  }

  report.heading("Summary");
  report.add("Failures", std::to_string(report.failures()));
  if (report.unfinished() != 0) {
    report.add(
        "Out of time",
        fmt::format("{}; a second run finds its kernels compiled, and --seconds gives longer",
                    counted(report.unfinished(), "step")));
  }
  fmt::print("\nThis report is in {}. Nothing was sent.\n", options.report_file.string());
  if (report.failures() != 0) fail("the report has {}", counted(report.failures(), "failure"));
}

}  // namespace

void add_doctor_command(Command& program) {
  Command command =
      program.subcommand("doctor", "Check and time every device, and write a report for a bug");
  const auto options = std::make_shared<DoctorOptions>();
  command.option("--report", "FILE", options->report_file, "Where to write (tandem-report.txt)");
  command.option("--seconds", "S", options->seconds, "Start no further timing after this (60)");
  options->runtime.declare_devices(command);
  command.forking_action([options] { examine(*options); });
}

}  // namespace tandem::app
