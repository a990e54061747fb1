#include <memory>
#include <tandem/application.hpp>

#include "commands.hpp"
#include "common/terminal.hpp"
#include "io/messages.hpp"
#include "plugin_report.hpp"

namespace tandem::app {
namespace {

struct Options {
  std::string plugin;
  std::string recorded_cases;
  check::Settings settings;
  bool json = false;
};

void add_plugin_option(check::Settings& settings, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) fail("expected NAME=VALUE, not '{}'", text);
  settings.options[text.substr(0, equals)] = text.substr(equals + 1);
}

void check_plugin(Options& options) {
  check::Settings& settings = options.settings;
  const bool is_name = options.plugin.find_first_of("/.") == std::string::npos;
  settings.plugin_file =
      is_name ? plugin_folder() / (options.plugin + ".so") : std::filesystem::path(options.plugin);
  settings.recorded_cases = options.recorded_cases;

  std::optional<ProgressBar> bar;
  const check::Report report =
      check::check_plugin(settings, [&](std::size_t done, std::size_t all) {
        if (!bar) bar.emplace(all);
        bar->update(done);
      });
  bar.reset();

  options.json ? check::print_json(report, settings) : check::print_text(report, settings);
  if (const std::size_t failed = report.count(check::Outcome::kFailed)) {
    fail("{} failed {}", options.plugin, counted(failed, "check"));
  }
}

}  // namespace

void add_check_plugin_command(Command& program) {
  Command command =
      program.subcommand("check-plugin", "Test a plugin against the ABI and the reference");
  const auto options = std::make_shared<Options>();
  check::Settings& settings = options->settings;
  command.argument("PLUGIN", options->plugin, "A .so file, or the name of an installed plugin");
  command.handled_option(
      "--plugin-option", "NAME=VALUE",
      [&settings](const std::string& text) { add_plugin_option(settings, text); },
      "An option for the plugin (repeatable)");
  command.option("--device", "INDEX", settings.device, "Which of its devices (default: 0)");
  command.option("--threads", "N", settings.threads,
                 "Threads that it may use (default: all cores)");
  command.option("--case", "GLOB", settings.cases,
                 "Only these cases, such as 'edges/Conv/*' (repeatable; '!GLOB' leaves out)");
  command.option("--require", "GLOB", settings.required,
                 "Fail if it declines these cases (repeatable; '!GLOB' leaves out)");
  command.option("--recorded", "FOLDER", options->recorded_cases,
                 "Your own cases too, laid out like ONNX's test data");
  command.option("--timeout", "SECONDS", settings.timeout_s,
                 "A step that takes longer is a hang (default: 60)");
  command.flag("--query-only", settings.query_only, "Ask what it claims, and run nothing");
  command.flag("--speed", settings.speed, "Check and time the layers of real networks");
  command.flag("--json", options->json, "Print the report as JSON");
  command.forking_action([options] { check_plugin(*options); });
}

}  // namespace tandem::app
