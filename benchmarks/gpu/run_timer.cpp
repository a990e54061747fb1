// Keeps models loaded on one device, so that a benchmark can time them in turns with its peers.
//
//   run_timer DEVICE f32|f16 [OPTION=VALUE...]
//
// Each line of its input is a command, and gets one line in answer: a number, or an error.
//   load "STEM" "OUTPUT.npy"    runs STEM.onnx on STEM.input_0.npy, and answers the model's number
//   time NUMBER SECONDS         answers the median of so long a series of runs, in milliseconds
//   profile NUMBER "FILE"       writes the time of each step, and answers how many there are

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <tandem/npy.hpp>
#include <tandem/profile.hpp>
#include <tandem/runtime.hpp>

namespace {

using namespace tandem;

double middle_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class TimedModel {
 public:
  TimedModel(const Runtime& runtime, const std::string& stem, const std::string& output_file)
      : model_(runtime.load(std::filesystem::path(stem + ".onnx"))),
        inputs_(model_.create_inputs()),
        outputs_(model_.create_outputs()) {
    const Tensor input = load_npy(stem + ".input_0.npy");
    if (input.bytes().size() != inputs_.at(0).bytes().size())
      throw std::runtime_error("the input does not suit " + stem);
    std::ranges::copy(input.bytes(), inputs_[0].bytes().begin());
    model_.run(inputs_, outputs_);
    save_npy(output_file, outputs_[0]);
    first_output_.assign(outputs_[0].bytes().begin(), outputs_[0].bytes().end());
  }

  double median_ms(double seconds) {
    series(seconds / 2);  // It wakes the device.
    const double median = middle_of(series(seconds));
    if (!std::ranges::equal(first_output_, outputs_[0].bytes()))
      throw std::runtime_error("the output differs from the first run's");
    return median;
  }

  std::size_t write_profile(const std::string& path) {
    std::vector<std::vector<StepProfile>> runs(5);
    for (auto& run : runs) run = profile(model_, inputs_, outputs_);
    std::ofstream file(path);
    for (std::size_t i = 0; i < runs[0].size(); ++i) {
      std::vector<double> times(runs.size());
      std::ranges::transform(runs, times.begin(), [&](auto& run) { return run[i].nanoseconds; });
      const StepProfile& step = runs[0][i];
      const double ns = middle_of(times);
      file << ns / 1e3 << " us\t" << step.work / ns << " GFLOP/s\t" << step.method << '\t'
           << (step.layers.empty() ? "" : step.layers.front()) << '\n';
    }
    return runs[0].size();
  }

 private:
  std::vector<double> series(double seconds) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    double total = 0;
    while (total < 1000 * seconds || times.empty()) {
      const auto start = Clock::now();
      model_.run(inputs_, outputs_);
      times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
      total += times.back();
    }
    return times;
  }

  Model model_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<std::byte> first_output_;
};

double obey(const std::string& line, const Runtime& runtime, std::vector<TimedModel>& models) {
  std::istringstream words(line);
  std::string verb;
  std::string stem;
  std::string file;
  std::size_t number = 0;
  double seconds = 0;
  words >> verb;
  if (verb == "load" && words >> std::quoted(stem) >> std::quoted(file)) {
    models.emplace_back(runtime, stem, file);
    return static_cast<double>(models.size() - 1);
  }
  if (verb == "time" && words >> number >> seconds) return models.at(number).median_ms(seconds);
  if (verb == "profile" && words >> number >> std::quoted(file))
    return static_cast<double>(models.at(number).write_profile(file));
  throw std::runtime_error("cannot understand '" + line + "'");
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words, words + count);
  if (count < 3 || (arguments[2] != "f32" && arguments[2] != "f16"))
    throw std::runtime_error("usage: run_timer DEVICE f32|f16 [OPTION=VALUE...]");
  Config config;
  config.devices = {arguments[1]};
  config.precision = arguments[2] == "f16" ? Precision::kFloat16 : Precision::kFloat32;
  for (const std::string& option : std::span(arguments).subspan(3)) {
    const std::size_t sign = option.find('=');
    config.plugins[arguments[1]].options[option.substr(0, sign)] = option.substr(sign + 1);
  }
  const Runtime runtime(config);
  std::vector<TimedModel> models;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << obey(line, runtime, models);
    } catch (const std::exception& error) {
      std::string message = error.what();
      std::ranges::replace(message, '\n', ' ');
      std::cout << "error: " << message;
    }
    std::cout << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
