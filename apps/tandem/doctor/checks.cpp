// A sample of the conformance suite on each device.
#include <array>
#include <tandem/check_plugin.hpp>

#include "common/command_line.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "io/messages.hpp"
#include "sections.hpp"

namespace tandem::app::doctor {
namespace {

/// One of each kind of kernel. Those that most networks need come first, in case the time ends.
constexpr std::array kCases = {"edges/LeakyRelu/image",
                               "contract/memory/*",
                               "edges/Graphs/residual-block+channels-last",
                               "edges/Graphs/separable-block+channels-last",
                               "edges/Graphs/classifier",
                               "edges/Graphs/residual-block+f16",
                               "edges/Graphs/encoder",
                               "edges/Graphs/embeddings+f16",
                               "edges/QConv/3x3/int8+channels-last",
                               "edges/QConv/depthwise/uint8-w-zero+channels-last",
                               "edges/BlockMatMul/4-bit-1x160",
                               "edges/Graphs/squeeze-and-excite",
                               "contract/queues/*"};

check::Settings settings_for(const Config& config, const Device& device) {
  check::Settings settings{.plugin_file = device.plugin_file, .threads = config.threads};
  // A core group has no index, and runs the kernels of its plugin's first device.
  if (const std::size_t colon = device.name.find(':'); colon != std::string::npos)
    parse_value(device.name.substr(colon + 1), settings.device);
  for (const auto& [name, plugin] : config.plugins) {
    if (plugin_named(name) != device.plugin) continue;
    // The plugin's own name wins over `cpu`, which comes first in the map.
    for (const auto& [option, value] : plugin.options) settings.options[option] = value;
  }
  return settings;
}

void check_device(Report& report, check::Settings settings, const std::string& name,
                  double seconds) {
  const Stopwatch checking;
  std::size_t passed = 0, declined = 0, done = 0;
  for (; done < kCases.size() && (done == 0 || checking.milliseconds() < 1000 * seconds); ++done) {
    report.announce(fmt::format("{} on {}", kCases[done], name));
    settings.cases = {kCases[done]};
    const check::Report checked = check::check_plugin(settings);
    passed += checked.count(check::Outcome::kPassed);
    declined += checked.count(check::Outcome::kDeclined);
    for (const check::Result& result : checked.results) {
      if (result.outcome == check::Outcome::kFailed)
        report.add_failure(name, fmt::format("{}: {}", result.name, result.detail));
    }
  }
  report.add(name, fmt::format("passed {}, and declined {}", counted(passed, "case"), declined));
  if (done < kCases.size())
    report.add_unfinished(name, "not checked: " + join(std::span(kCases).subspan(done)));
}

}  // namespace

void report_checks(Report& report, const Config& config, const std::vector<Device>& devices,
                   double seconds) {
  report.heading("Checks against the reference");
  const Stopwatch checking;
  for (std::size_t left = devices.size(); const Device& device : devices) {
    check_device(report, settings_for(config, device), device.name,
                 (seconds - checking.milliseconds() / 1000) / static_cast<double>(left--));
  }
}

}  // namespace tandem::app::doctor
