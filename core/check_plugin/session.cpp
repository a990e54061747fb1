#include "check_plugin/session.hpp"

#include <algorithm>

#include "backends/library.hpp"
#include "base/fail.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/recorded_cases.hpp"

namespace tandem::check {

Session::Session(const Settings& settings, std::function<void(std::string_view)> announce)
    : settings_(settings),
      announce_(std::move(announce)),
      threads_(std::make_shared<backends::ThreadPool>(settings.threads)) {
  step("loading the reference");
  const std::filesystem::path reference_file = backends::installed_plugin_folder() / "reference.so";
  reference_ = in_context(reference_file.string(), [&] {
    return backends::Device::start_plugin(backends::load_library(reference_file), {}, threads_, {})
        .at(0);
  });

  in_context(settings.plugin_file.string(), [&] {
    step("loading the library");
    api_ = backends::load_library(settings.plugin_file);
    step("creating the plugin");
    device_ = start_device(settings.options);
  });
}

std::shared_ptr<backends::Device> Session::start_device(
    const std::map<std::string, std::string>& options) const {
  const auto devices = backends::Device::start_plugin(api_, options, threads_, {});
  if (settings_.device >= devices.size()) {
    fail("there is no device {}: the plugin found {}", settings_.device, devices.size());
  }
  return devices[settings_.device];
}

Trial Session::make_trial(const Case& source, Variation variation) const {
  if (!device_->has_flag(TANDEM_DEVICE_CHANNELS_LAST)) {
    if (variation.layout == Layout::kLastIfOffered) variation.layout = Layout::kDense;
    skip_unless(variation.layout == Layout::kDense, "the device takes only dense tensors");
  }
  return Trial(source, variation);
}

Sample Session::sample(const Trial& trial, std::uint32_t round) const {
  if (trial.recorded) return *trial.recorded;
  step("running the reference");
  Sample sample;
  for (const graph::Port& port : trial.graph.inputs) {
    sample.inputs.push_back(
        trial.source->content(port.value, trial.graph.values[port.value].shape, round));
  }
  for (const TensorInfo& output : trial.graph.describe(trial.graph.outputs)) {
    sample.expected.emplace_back(output.type, output.shape);
  }
  const auto program = reference_->compile(backends::AbiGraph(trial.graph));
  reference_->run(reference_->instantiate(program.get()).get(), nullptr,
                  addresses_of(sample.inputs), addresses_of(sample.expected));
  return sample;
}

const Sample& Session::shared_sample(const Trial& trial) {
  if (sampled_case_ != trial.source) shared_sample_ = sample(trial, 0);
  sampled_case_ = trial.source;
  return shared_sample_;
}

std::optional<Trial> Session::find_claimed(const std::function<bool(const Case&)>& suits) const {
  step("querying");
  for (const bool whole_graphs : {true, false}) {
    for (const Case& source : edge_cases()) {
      if ((source.group == kGraphs) != whole_graphs || !suits(source)) continue;
      Trial trial(source);
      if (std::ranges::all_of(query(*device_, trial), &backends::Answer::supported)) return trial;
    }
  }
  return std::nullopt;
}

Trial Session::probe() const {
  std::optional<Trial> trial = find_claimed([](const Case&) { return true; });
  if (trial) return *std::move(trial);
  if (!settings_.recorded_cases.empty()) {
    for (const std::filesystem::path& folder : find_data_sets(settings_.recorded_cases)) {
      try {
        trial = read_data_set(folder, *device_);
      } catch (const Excused&) {
        continue;
      } catch (const Error&) {
        continue;  // Its own check reports that.
      }
      if (std::ranges::all_of(query(*device_, *trial), &backends::Answer::supported))
        return *std::move(trial);
    }
  }
  throw Excused{Outcome::kSkipped, "the plugin claims no case that could be run"};
}

}  // namespace tandem::check
