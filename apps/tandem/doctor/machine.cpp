// What the machine is, and which devices it has.
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <tandem/runtime.hpp>

#include "io/messages.hpp"
#include "io/text_file.hpp"
#include "sections.hpp"

namespace tandem::app::doctor {
namespace {

namespace fs = std::filesystem;

/// What follows `key` in the first line that starts with it. Empty if there is none.
std::string value_in(const fs::path& file, std::string_view key = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    // The device tree ends its texts with a zero byte.
    if (line.starts_with(key)) return io::unquoted(io::trimmed(line.c_str() + key.size()));
  }
  return {};
}

/// The governor and the top speed decide most of a board's timings.
void report_cores(Report& report) {
  std::map<std::string, std::vector<std::string>> cores_by_kind;
  for (long core = 0; core < sysconf(_SC_NPROCESSORS_CONF); ++core) {
    const fs::path folder = fmt::format("/sys/devices/system/cpu/cpu{}", core);
    std::vector<std::string> facts;
    for (const char* name : {"regs/identification/midr_el1", "cpu_capacity",
                             "cpufreq/scaling_max_freq", "cpufreq/scaling_governor"}) {
      if (const std::string value = value_in(folder / name); !value.empty())
        facts.push_back(fmt::format("{} {}", fs::path(name).filename().string(), value));
    }
    cores_by_kind[facts.empty() ? "the kernel gives no details" : join(facts)].push_back(
        std::to_string(core));
  }
  for (const auto& [kind, cores] : cores_by_kind) report.add("Cores " + join(cores, ","), kind);
}

/// In a config, PLUGIN stands for its first device.
std::string own_name(const std::string& name) {
  const std::size_t colon = name.find(':');
  return plugin_named(name.substr(0, colon)) +
         (colon == std::string::npos ? ":0" : name.substr(colon));
}

enum DeviceField { kName, kFinding, kPlugin, kFile, kKind, kMemory, kIsChosen, kDeviceFields };

/// A row of DeviceFields for each device, and for each plugin that has none.
Fields list_devices(const Config& config) {
  Fields fields;
  for (const PluginInfo& plugin : Runtime(config).plugins()) {
    if (plugin.devices.empty()) {
      fields.push_back(plugin.file.filename().string());
      fields.push_back(plugin.refusal.empty() ? "found no device" : plugin.refusal);
      fields.resize(fields.size() + kDeviceFields - 2);
    }
    for (const DeviceInfo& device : plugin.devices) {
      const auto names_it = [&](const std::string& name) {
        return name == device.name || own_name(name) == device.name;
      };
      const bool is_chosen = config.devices.empty()
                                 ? !device.only_when_named && plugin.name != "reference"
                                 : std::ranges::any_of(config.devices, names_it);
      fields.insert(
          fields.end(),
          {device.name,
           fmt::format("{}; {} memory; plugin {}{}", device.description, device.memory,
                       plugin.version, is_chosen ? "" : "; not examined"),
           plugin.name, plugin.file.string(), device.kind, device.memory, is_chosen ? "yes" : ""});
    }
  }
  return fields;
}

}  // namespace

std::string plugin_named(const std::string& name) {
#ifdef __aarch64__
  return name == "cpu" ? "neon" : name;
#else
  return name == "cpu" ? "x86" : name;
#endif
}

void report_machine(Report& report) {
  report.heading("Machine");
  report.add("Tandem", TANDEM_VERSION);
  if (const std::string board = value_in("/proc/device-tree/model"); !board.empty())
    report.add("Board", board);
  utsname system{};
  uname(&system);
  report.add("System", fmt::format("{}, {} {}, {}", value_in("/etc/os-release", "PRETTY_NAME="),
                                   system.sysname, system.release, system.machine));
  report.add("Memory",
             fmt::format("{}, of which {} is available", value_in("/proc/meminfo", "MemTotal:"),
                         value_in("/proc/meminfo", "MemAvailable:")));
  report.add("Load average", value_in("/proc/loadavg"));
  report_cores(report);
}

std::vector<Device> report_devices(Report& report, const Config& config) {
  report.heading("Devices");
  const std::optional<Fields> fields = report.attempt("Starting the plugins", kShortestLimitSeconds,
                                                      [&] { return list_devices(config); });
  if (!fields) {
    report.add("Next", "to find a plugin that crashes, disable one at a time with --config");
    return {};
  }
  std::vector<Device> devices;
  for (std::size_t start = 0; start < fields->size(); start += kDeviceFields) {
    const std::span row = std::span(*fields).subspan(start, kDeviceFields);
    report.add(row[kName], row[kFinding]);
    if (row[kIsChosen].empty()) continue;
    devices.insert(row[kKind] == "cpu" ? devices.begin() : devices.end(),
                   {row[kName], row[kPlugin], row[kFile], row[kMemory] == "host"});
  }
  return devices;
}

}  // namespace tandem::app::doctor
