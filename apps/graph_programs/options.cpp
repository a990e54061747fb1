#include "graph_programs/options.hpp"

#include <algorithm>
#include <array>

#include "io/messages.hpp"

namespace tandem::app {
namespace {

using Choices = std::vector<std::pair<std::string, std::string>>;

Choices words(const std::vector<std::string>& list) {
  Choices choices;
  for (const std::string& word : list) choices.emplace_back(word, word);
  return choices;
}

std::optional<GraphOptions::Range> parse_range(const std::string& text) {
  if (text.empty()) return {};
  std::vector<unsigned> ends;
  for (const std::string& end : split(text, ',')) parse_value(end, ends);
  if (ends.size() > 2 || ends.front() > ends.back())
    fail("expected FIRST,LAST in rising order, or one number, but found '{}'", text);
  return GraphOptions::Range{ends.front(), ends.back()};
}

}  // namespace

void GraphOptions::declare(Command& command, const GraphProgram& program) {
  const auto toggle = [&](const std::string& name, bool& value, const std::string& help) {
    command.flag("--" + name + ",!--no-" + name, value, help);
  };
  command.ignore_case();

  network = program.networks.front();
  if (program.networks.size() > 1) {
    Choices ids;
    for (const std::string& name : program.networks)
      ids.emplace_back(std::to_string(ids.size()), name);
    command.choice("--model-id", network, ids, "From 0: " + join(program.networks));
  }
  command.choice("--target", target, Choices{{"neon", "cpu"}, {"cl", "opencl"}},
                 "The CPU plugin, on any processor (default), or OpenCL");
  command.choice("--type", type, words({"f32", "f16", "qasymm8", "qasymm8_signed"}),
                 "What to compute in. The 8-bit types calibrate on the pictures given");
  command.choice("--layout", channels_last, {{"nhwc", true}, {"nchw", false}},
                 "The axis order of a .npy image (default nhwc)");
  command.option("--batches", "N", batches, "Pictures in each run");
  toggle("fast-math", fast_math, "Let the CPU multiply f32 as bf16");

  command.heading("Files");
  command.option("--data", "DIR", data,
                 "The folder that holds cnn_data; without it, weights are random");
  command.option("--image", "FILE", image, "A picture, or a .npy file, which is taken as it is");
  command.option("--labels", "FILE", labels, "Class names, one a line; prints the top five");
  if (program.takes_positional_paths)
    command.arguments("PATHS", positional_paths,
                      "[data] [image] [labels], in place of those options");
  command.option("--validation-file", "FILE", validation_file,
                 "Lines of 'picture class'; prints the accuracy");
  command.option("--validation-path", "PREFIX", validation_path,
                 "Goes before each of those pictures");
  command.handled_option(
      "--validation-range", "FIRST[,LAST]",
      [this](const std::string& text) { validation_range = parse_range(text); },
      "The lines to use, from 0 and with both ends");

  command.heading("OpenCL");
  toggle("enable-tuner", tuner, "Time the ways to run each kernel, and keep the fastest");
  command.choice("--tuner-mode", tuner_mode, words({"normal", "rapid", "exhaustive"}),
                 "How many ways to try");
  command.option("--tuner-file", "FILE", tuner_file, "Where the tuner's results are read and kept");
  toggle("enable-cl-cache", cl_cache, "Keep compiled kernels between runs (default)");
  command.option("--mlgo-file", "FILE", mlgo_file, "Ignored");

  runtime.declare(command);
}

void GraphOptions::settle() {
  const std::array paths{std::pair("--data", &data), std::pair("--image", &image),
                         std::pair("--labels", &labels)};
  if (positional_paths.size() > paths.size())
    fail("expected at most [data] [image] [labels], but found {}", join(positional_paths));
  for (std::size_t i = 0; i < positional_paths.size(); ++i) {
    const auto [flag, path] = paths.at(i);
    if (!path->empty()) fail("'{}' stands for {}, which is also given", positional_paths[i], flag);
    *path = positional_paths[i];
  }

  if (batches == 0) fail("--batches must be 1 or more");
  if (validation_file.empty() && (validation_range || !validation_path.empty()))
    fail("--validation-path and --validation-range need --validation-file");
  if (!validation_file.empty() && !image.empty())
    log_warning("--image is ignored with --validation-file");
  if (!mlgo_file.empty())
    log_warning("--mlgo-file is ignored: it describes the Arm Compute Library's kernels");
}

Config GraphOptions::config() const {
  Config config = runtime.apply();
  if (!runtime.threads && !runtime.config_file) config.threads = 1;

  if (target && !runtime.devices.empty()) fail("--target and --devices cannot both be given");
  if (target || config.devices.empty()) {
    // The strict list must hold the pins' devices too, while other layers stay on the target.
    config.devices = {target.value_or("cpu")};
    config.goal = runtime.goal.value_or(Goal::kListed);
    for (const Pin& pin : config.pins) {
      const bool states_shares = pin.device.find(' ') != std::string::npos;
      if (!states_shares && std::ranges::count(config.devices, pin.device) == 0)
        config.devices.push_back(pin.device);
    }
    if (config.devices.size() > 1)
      config.pins.insert(config.pins.begin(), {"*", config.devices[0]});
  }

  if (type == "f16") config.precision = Precision::kFloat16;
  if (fast_math && type == "f32" && config.devices[0].starts_with("cpu")) {
    config.precision = Precision::kBfloat16;
  } else if (fast_math) {
    log_warning("--fast-math changes only f32 on the CPU");
  }

  // Scripts pass these flags whatever the target is.
  if (std::ranges::any_of(config.devices,
                          [](auto& device) { return device.starts_with("opencl"); })) {
    auto& options = config.plugins["opencl"].options;
    if (tuner) options["tuner"] = tuner_mode;
    if (!tuner_file.empty()) options["tuner_file"] = tuner_file;
    if (!cl_cache) options["cache"] = "false";
  }
  return config;
}

}  // namespace tandem::app
