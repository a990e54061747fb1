// The times of a hand-over, and of the built-in networks.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tandem/runtime.hpp>
#include <tandem/stream.hpp>

#include "common/command_line.hpp"
#include "common/random_inputs.hpp"
#include "common/reports.hpp"
#include "common/timed_runs.hpp"
#include "io/messages.hpp"
#include "networks/built_in.hpp"
#include "sections.hpp"

namespace tandem::app::doctor {
namespace {

constexpr double kTimingSeconds = 0.3;
constexpr double kPlanningSeconds = 2;
/// Relative L2 error. Two right devices differ by about 1e-5 in float32.
constexpr double kLargestDifference = 1e-3;

/// The layers that the first device declines go to the CPU.
Config preferring(Config config, const std::string& device) {
  config.devices = {device};
  if (device != plugin_named("cpu") + ":0") config.devices.emplace_back("cpu");
  config.goal = Goal::kListed;
  return config;
}

struct Timed {
  double median_ms = 0;
  std::uint64_t bytes_copied = 0;  ///< In one run.
  Tensor output;
};

Timed time_model(const Model& model, const Network& network) {
  std::vector<Tensor> inputs = model.create_inputs();
  std::vector<Tensor> outputs = model.create_outputs();
  std::ranges::copy(random_inputs(network)[0].bytes(), inputs[0].bytes().begin());
  const auto run = [&] { model.run(inputs, outputs); };
  time_runs(run, {}, kTimingSeconds / 3);
  const std::uint64_t copied_before = model.bytes_copied();
  const std::vector<double> times = time_runs(run, {}, kTimingSeconds);
  return {quantile(times, 0.5), (model.bytes_copied() - copied_before) / times.size(), outputs[0]};
}

/// Three light layers, of which the middle one runs on `device` and the others on the CPU.
Timed time_round_trip(const Runtime& runtime, const std::string& device, const Shape& shape) {
  const auto leaky = [](const char* name) {
    return layers::Activation{name, layers::Function::kLeakyRelu, 0.5F};
  };
  Stream net;
  net << layers::Input{"input", shape} << layers::Device{"cpu"} << leaky("before")
      << layers::Device{device} << leaky("middle") << layers::Device{"cpu"} << leaky("after")
      << layers::Output{"output"};
  return time_model(runtime.load(net.network()), net.network());
}

Fields time_hand_over(const Config& config, const std::string& device) {
  const Runtime runtime(preferring(config, device));
  Fields findings;
  for (const Shape& shape : {Shape{1, 16, 8, 8}, Shape{1, 64, 128, 128}}) {
    const Timed across = time_round_trip(runtime, device, shape);
    const Timed alone = time_round_trip(runtime, "cpu", shape);
    if (!std::ranges::equal(across.output.bytes(), alone.output.bytes()))
      fail("a tensor of {} came back wrong", to_string(shape));
    findings.push_back(fmt::format("{} KiB: {:.3f} ms, against {:.3f} on the CPU; copied {} KiB",
                                   across.output.bytes().size() / 1024, across.median_ms,
                                   alone.median_ms, across.bytes_copied / 1024));
  }
  return findings;
}

/// The finding, and then the network's scores.
Fields time_network(const Config& config, const networks::BuiltIn& built_in) {
  set_log_level(LogLevel::kError);  // Random weights are meant here, so they get no warning.
  const Network network = built_in.build({});
  set_log_level(LogLevel::kWarning);
  const Stopwatch loading;
  const Model model = Runtime(config).load(network);
  const double load_seconds = loading.milliseconds() / 1000;
  const Timed timed = time_model(model, network);
  Fields fields{fmt::format("{:9.3f} ms; loaded in {:.1f} s; {}", timed.median_ms, load_seconds,
                            placement_summary(model.plan()))};
  for (const float score : timed.output.values<float>()) {
    if (!std::isfinite(score)) fail("its result holds {}", score);
    fields.push_back(fmt::format("{}", score));
  }
  return fields;
}

double relative_error(const std::vector<double>& found, const std::vector<double>& expected) {
  double difference = 0;
  for (std::size_t i = 0; i < found.size(); ++i) difference += std::pow(found[i] - expected[i], 2);
  return std::sqrt(difference /
                   std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
}

struct Setting {
  std::string name;
  Config config;
};

/// Small cases miss what goes wrong only at real sizes, so each result is compared with the first.
void report_network(Report& report, const networks::BuiltIn& network,
                    const std::vector<Setting>& settings,
                    const std::function<double()>& time_left) {
  std::string first_setting;
  std::vector<double> first_scores;
  for (const Setting& setting : settings) {
    const std::string subject = fmt::format("{} on {}", network.name, setting.name);
    if (time_left() <= 0 && &setting != &settings.front()) {
      report.add_unfinished(subject, "not started");
      continue;
    }
    const auto fields = report.attempt(subject, std::max(time_left(), kShortestLimitSeconds),
                                       [&] { return time_network(setting.config, network); });
    if (!fields) continue;
    report.add(subject, fields->front());
    std::vector<double> scores;
    for (const std::string& score : std::span(*fields).subspan(1)) parse_value(score, scores);
    if (first_scores.empty()) {
      first_setting = setting.name;
      first_scores = scores;
    } else if (const double error = relative_error(scores, first_scores);
               !(error <= kLargestDifference)) {
      report.add_failure(subject, fmt::format("its result differs by {:.1e} from that on {}", error,
                                              first_setting));
    }
  }
}

}  // namespace

void report_hand_overs(Report& report, const Config& config, const std::vector<Device>& devices) {
  if (std::ranges::all_of(devices, &Device::has_host_memory)) return;
  report.heading("Hand-over: a light layer on the device, between two on the CPU");
  for (const Device& device : devices) {
    if (device.has_host_memory) continue;
    const auto findings = report.attempt(device.name, kShortestLimitSeconds,
                                         [&] { return time_hand_over(config, device.name); });
    for (const std::string& finding : findings.value_or(Fields())) report.add(device.name, finding);
  }
}

void report_networks(Report& report, const Config& config, const std::vector<Device>& devices,
                     double seconds) {
  report.heading("Networks: the median time of a run in float32");
  std::vector<Setting> settings;
  Config together = config;
  together.devices.clear();
  together.goal = Goal::kLatency;
  together.planning_seconds = kPlanningSeconds;
  for (const Device& device : devices) {
    settings.push_back({device.name, preferring(config, device.name)});
    together.devices.push_back(device.name);
  }
  if (devices.size() > 1) settings.push_back({"all", together});

  // The smaller a network's picture, the sooner it is done.
  std::vector<networks::BuiltIn> built_ins = networks::built_ins();
  std::ranges::stable_sort(built_ins, {}, [](const auto& network) { return network.input.back(); });
  const Stopwatch timing;
  const auto time_left = [&] { return seconds - timing.milliseconds() / 1000; };
  for (const networks::BuiltIn& network : built_ins) {
    if (time_left() > 0 || &network == &built_ins.front())
      report_network(report, network, settings, time_left);
    else
      report.add_unfinished(network.name, "not started");
  }
}

}  // namespace tandem::app::doctor
