#include <fmt/core.h>

#include <algorithm>
#include <tandem/runtime.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "options.hpp"

namespace tandem::app {
namespace {

void print_devices(const std::vector<PluginInfo>& plugins) {
  std::vector<Row> devices{{"Name", "Kind", "Memory", "Used", "Description"}};
  std::vector<Row> loaded, refused;
  for (const PluginInfo& plugin : plugins) {
    if (plugin.refusal.empty())
      loaded.push_back({plugin.name, plugin.version, plugin.file.string(),
                        plugin.devices.empty() ? "(found no device)" : ""});
    else
      refused.push_back({plugin.file.string() + ": " + plugin.refusal});
    for (const DeviceInfo& device : plugin.devices) {
      const char* used = plugin.name == "reference" ? "as a last resort"
                         : device.only_when_named   ? "when named"
                                                    : "by default";
      devices.push_back({device.name, device.kind, device.memory, used, device.description});
    }
  }
  fmt::print("Devices\n");
  print_table("<<<<<", devices);
  fmt::print("\nPlugins\n");
  print_table("<<<<", loaded);
  if (refused.empty()) return;
  fmt::print("\nRefused plugins\n");
  print_table("<", refused);
}

}  // namespace

void add_devices_command(Command& program) {
  Command command = program.subcommand("devices", "List the plugins and devices that were found");
  const auto options = std::make_shared<CommonOptions>();
  options->declare(command);
  command.action([options] {
    const std::vector<PluginInfo> plugins = Runtime(options->runtime.apply()).plugins();
    if (options->json)
      print_json(devices_json(plugins));
    else
      print_devices(plugins);
  });
}

}  // namespace tandem::app
