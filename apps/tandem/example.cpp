#include <algorithm>
#include <tandem/runtime.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "io/classes.hpp"
#include "io/messages.hpp"
#include "io/validation.hpp"
#include "options.hpp"

namespace tandem::app {
namespace {

struct Guess {
  std::string picture;
  std::string truth;
  std::string label;
  float score = 0;
  double run_ms = 0;
};

std::vector<DeviceInfo> all_devices(const Config& config) {
  std::vector<DeviceInfo> devices;
  for (const PluginInfo& plugin : Runtime(config).plugins())
    devices.insert(devices.end(), plugin.devices.begin(), plugin.devices.end());
  return devices;
}

bool is_opencl(const DeviceInfo& device) { return device.name.starts_with("opencl:"); }

/// Returns what the reader should know about the placement, if anything.
std::string place_layers(Config& config, const std::vector<DeviceInfo>& devices) {
  if (!config.devices.empty() || !config.pins.empty()) return {};
  config.goal = Goal::kListed;
  config.devices = {"cpu"};
  if (std::ranges::none_of(devices, is_opencl))
    return "No OpenCL device was found, so every layer runs on the CPU.";
  config.devices.emplace_back("opencl");
  config.pins = {{"conv*", "opencl"}, {"pool*", "opencl"}};
  return {};
}

std::vector<Guess> classify_samples(const Model& model, const ModelSource& source) {
  const std::filesystem::path folder = example_folder() / "samples";
  const std::vector<std::string> labels =
      io::load_labels(source.labels.value(), io::class_count(model.outputs().front().shape));
  std::vector<Tensor> inputs = model.create_inputs();
  std::vector<Tensor> outputs = model.create_outputs();
  model.run(inputs, outputs);  // Drivers finish compiling in the first run.

  std::vector<Guess> guesses;
  for (const io::Sample& sample : io::load_samples(folder / "list.txt", folder)) {
    io::write_picture(io::load_picture(sample.picture), source.preprocessing.value(),
                      inputs.front(), 0);
    const Stopwatch stopwatch;
    model.run(inputs, outputs);
    const double run_ms = stopwatch.milliseconds();
    const io::Prediction best = io::top_predictions(outputs.front(), 1).front().front();
    guesses.push_back({sample.picture.filename(), labels.at(sample.expected), labels[best.index],
                       best.score, run_ms});
  }
  return guesses;
}

double median_ms(const std::vector<Guess>& guesses) {
  std::vector<double> times(guesses.size());
  std::ranges::transform(guesses, times.begin(), &Guess::run_ms);
  return quantile(times, 0.5);
}

void print_guesses(const std::vector<Guess>& guesses) {
  std::vector<Row> rows{{"Picture", "Prediction", "Probability"}};
  for (const Guess& guess : guesses)
    rows.push_back({guess.picture, guess.label, fmt::format("{:.3f}", guess.score),
                    guess.label == guess.truth ? "right" : "wrong"});
  fmt::print("LeNet-5 on pictures from Fashion-MNIST's test set\n");
  print_table("<<><", rows);
}

void print_placement(const Plan& plan, const std::vector<DeviceInfo>& devices) {
  fmt::print("\nPlacement\n");
  for (const Plan::Partition& partition : plan.partitions) {
    std::vector<std::string> names;
    names.reserve(partition.layers.size());
    for (const std::size_t layer : partition.layers) names.push_back(plan.layers[layer].name);
    fmt::print("  {}: {}\n", partition.device, join(names));
    const auto device = std::ranges::find(devices, partition.device, &DeviceInfo::name);
    if (device == devices.end()) continue;
    fmt::print("    {}\n", device->description);
    if (is_opencl(*device) && device->kind == "cpu")
      fmt::print("    This is not a GPU: its driver runs the OpenCL kernels on the CPU.\n");
  }
}

void run_example(const CommonOptions& options) {
  Config config = options.runtime.apply();
  const std::vector<DeviceInfo> devices = all_devices(config);
  const std::string note = place_layers(config, devices);

  const Stopwatch loading;
  const ModelSource source = open_model({kExampleNetwork});
  const Model model = Runtime(config).load(source.network);
  const double load_ms = loading.milliseconds();
  const std::vector<Guess> guesses = classify_samples(model, source);

  if (options.json) {
    Json::Array predictions;
    for (const Guess& guess : guesses)
      predictions.emplace_back(Json::Object{{"picture", guess.picture},
                                            {"truth", guess.truth},
                                            {"label", guess.label},
                                            {"score", guess.score}});
    return print_json({{"predictions", predictions},
                       {"placement", placement_json(model.plan())},
                       {"load_ms", load_ms},
                       {"median_ms", median_ms(guesses)}});
  }
  print_guesses(guesses);
  print_placement(model.plan(), devices);
  if (!note.empty()) fmt::print("  {}\n", note);
  fmt::print("\nTime\n  {:.0f} ms to load, then {:.3f} ms a picture (median)\n", load_ms,
             median_ms(guesses));
  fmt::print("\n'tandem --help' lists the other commands.\n");
}

}  // namespace

void add_example_command(Command& program) {
  Command command = program.subcommand(
      "example", "Classify the sample pictures on the CPU and OpenCL together (the default)");
  const auto options = std::make_shared<CommonOptions>();
  options->declare(command);
  command.action([options] { run_example(*options); });
  program.action([options] { run_example(*options); });
}

}  // namespace tandem::app
