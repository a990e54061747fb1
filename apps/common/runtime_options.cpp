#include "common/runtime_options.hpp"

#include <algorithm>
#include <tandem/npy.hpp>
#include <tandem/runtime.hpp>

#include "io/messages.hpp"

namespace tandem::app {
namespace {

/// A layer's name may hold '=', and a device's may not.
Pin parse_pin(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
    fail("expected GLOB=DEVICE, as in 'conv*=opencl', but found '{}'", text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

const std::vector<std::pair<std::string, Precision>> kPrecisions{
    {"f32", Precision::kFloat32}, {"f16", Precision::kFloat16}, {"bf16", Precision::kBfloat16}};

LayerPrecision parse_layer_precision(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  for (const auto& [word, precision] : kPrecisions) {
    if (equals != std::string::npos && equals != 0 && text.substr(equals + 1) == word)
      return {text.substr(0, equals), precision};
  }
  fail("expected GLOB=f32, GLOB=f16 or GLOB=bf16, but found '{}'", text);
}

RuntimeOptions::PluginOption parse_plugin_option(const std::string& text) {
  const std::size_t dot = text.find('.');
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos || dot == 0 || dot >= equals || dot + 1 == equals)
    fail("expected PLUGIN.NAME=VALUE, but found '{}'", text);
  return {text.substr(0, dot), text.substr(dot + 1, equals - dot - 1), text.substr(equals + 1)};
}

std::vector<std::string> parse_devices(const std::string& text) {
  std::vector<std::string> devices = split(text, ',');
  if (std::ranges::any_of(devices, &std::string::empty))
    fail("expected devices as in 'cpu,opencl:0', but found '{}'", text);
  return devices;
}

}  // namespace

void RuntimeOptions::declare_devices(Command& command) {
  command.heading("Runtime");
  command.option("--config", "FILE.toml", config_file, "Settings that these options override");
  command.option("--plugin", "FILE.so", plugin_files, "Load this plugin too (repeatable)");
  command.handled_option(
      "--plugin-option", "PLUGIN.NAME=VALUE",
      [this](const std::string& text) { plugin_options.push_back(parse_plugin_option(text)); },
      "Set an option of a plugin (repeatable)");
  command.handled_option(
      "--devices", "A,B", [this](const std::string& text) { devices = parse_devices(text); },
      "Use only these devices");
  command.handled_option(
      "--core-group", "NAME=0-3",
      [this](const std::string& text) {
        const std::size_t equals = text.find('=');
        if (equals == std::string::npos) fail("expected NAME=CORES, but found '{}'", text);
        core_groups[text.substr(0, equals)] = core_numbers(text.substr(equals + 1));
      },
      "Make these cores a device of their own (repeatable)");
}

void RuntimeOptions::declare(Command& command) {
  declare_devices(command);
  command.handled_option(
      "--pin", "GLOB=DEVICE", [this](const std::string& text) { pins.push_back(parse_pin(text)); },
      "Put layers on a device (repeatable; the last match wins)");
  command.choice<std::optional<Goal>, Goal>(
      "--goal", goal,
      {{"latency", Goal::kLatency}, {"throughput", Goal::kThroughput}, {"listed", Goal::kListed}},
      "What to plan for; 'listed' measures nothing and prefers the first device");
  command.option("--planning-seconds", "S", planning_seconds,
                 "Stop measuring after this long (30)");
  command.option("--plan", "FILE.toml", plan_file, "Follow a saved plan");
  command.handled_option(
      "--memory", "DEVICE=512M",
      [this](const std::string& text) {
        const std::size_t equals = text.find('=');
        if (equals == std::string::npos) fail("expected DEVICE=SIZE, but found '{}'", text);
        limits.limit_memory(text.substr(0, equals), text.substr(equals + 1));
      },
      "Hold no more than this on a device, and run other layers elsewhere (repeatable)");
  command.flag("--no-adapt", no_adapt, "Keep the plan when a device's speed changes");
  command.option("--threads", "N", threads, "CPU threads; 0 means every core");
  command.option("--isolate", "PLUGIN", isolated,
                 "Run a plugin in a process of its own (repeatable)");
  command.flag("--fallback", fallback, "Go on without a device that fails");
  command.flag("--verbose", verbose, "Log every step");
  command.flag("--quiet", quiet, "Log only errors");
}

void RuntimeOptions::declare_precision(Command& command) {
  command.choice<std::optional<Precision>, Precision>(
      "--precision", precision, kPrecisions, "What to compute in, on devices that have it");
  command.handled_option(
      "--layer-precision", "GLOB=f32|f16|bf16",
      [this](const std::string& text) { layer_precisions.push_back(parse_layer_precision(text)); },
      "An exception to that (repeatable; the last match wins)");
  command.option("--max-error", "E", max_error,
                 "Choose each layer's precision, for the least time within this error");
  command.option("--sample", "A.npy[,B.npy]", samples,
                 "For --max-error: a file for each input (repeatable)");
}

Config RuntimeOptions::apply() const {
  if (verbose && quiet) fail("--verbose and --quiet cannot both be given");
  if (verbose) set_log_level(LogLevel::kDebug);
  if (quiet) set_log_level(LogLevel::kError);

  Config config = config_file ? Config::load(*config_file) : Config{};
  config.plugin_files.insert(config.plugin_files.begin(), plugin_files.begin(), plugin_files.end());
  for (const PluginOption& option : plugin_options)
    config.plugins[option.plugin].options[option.name] = option.value;
  if (!devices.empty()) config.devices = devices;
  config.pins.insert(config.pins.end(), pins.begin(), pins.end());
  for (const auto& [name, cores] : core_groups) config.core_groups[name] = cores;
  config.goal = goal.value_or(config.goal);
  config.planning_seconds = planning_seconds.value_or(config.planning_seconds);
  if (plan_file) config.plan_file = plan_file;
  config.threads = threads.value_or(config.threads);
  config.precision = precision.value_or(config.precision);
  config.layer_precisions.insert(config.layer_precisions.end(), layer_precisions.begin(),
                                 layer_precisions.end());
  for (const std::string& plugin : isolated) config.plugins[plugin].isolate = true;
  config.fallback |= fallback;
  for (const auto& [device, bytes] : limits.memory) config.memory[device] = bytes;
  config.adapt &= !no_adapt;
  config.max_error = max_error.value_or(config.max_error);
  if (!samples.empty()) config.samples.clear();
  for (const std::string& files : samples) {
    std::vector<Tensor>& inputs = config.samples.emplace_back();
    for (const std::string& file : split(files, ',')) inputs.push_back(load_npy(file));
  }
  return config;
}

Config RuntimeOptions::apply_for_many() const {
  Config config = apply();
  if (!goal && config.goal == Goal::kLatency) config.goal = Goal::kThroughput;
  return config;
}

}  // namespace tandem::app
