// What two devices gain on one request, beside each of them alone.
//
//   share_benchmark SETTING [rounds=N] [seconds=S] [verbose=true] [PLUGIN.OPTION=VALUE...] MODEL...
//
// The settings are equal, sse2, uneven, queued, opencl and vulkan. A model with an input called
// input_ids generates tokens, and a figure is then the time for one. "Side by side" is the gain
// when each device runs whole requests, which shows how much they slow each other.

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <future>
#include <tandem/tandem.hpp>

#include "base/clock.hpp"
#include "base/cores.hpp"
#include "base/fail.hpp"

namespace {

using namespace tandem;

constexpr std::int64_t kPromptTokens = 32;

Config config_for(const std::string& setting) {
  Config config;
  config.cache_folder = "";
  const Cores cores = allowed_cores();
  if (setting == "opencl" || setting == "vulkan") {
    config.devices = {"cpu", setting};
  } else if (setting == "queued") {
    config.plugin_files = {QUEUED_PLUGIN};
    config.plugins["queued"].options = {{"core", std::to_string(cores.at(1))},
                                        {"handover_us", "200"}};
    config.core_groups = {{"a", {cores[0]}}};
    config.devices = {"a", "queued"};
  } else if (setting == "equal" || setting == "sse2" || setting == "uneven") {
    const auto cut = cores.end() - std::ssize(cores) / (setting == "uneven" ? 4 : 2);
    config.core_groups = {{"a", {cores.begin(), cut}}, {"b", {cut, cores.end()}}};
    if (setting == "sse2") config.plugins["b"].options["isa"] = "sse2";
    config.devices = {"a", "b"};
  } else {
    fail("there is no setting '{}'", setting);
  }
  return config;
}

Tensor ones(DataType type, const Shape& shape) {
  Tensor tensor(DataType::kFloat32, shape);
  std::ranges::fill(tensor.values<float>(), 1.F);
  return tensor.converted(type);
}

/// Gives a function that makes one request.
std::function<void()> requester(const Model& model) {
  std::vector<Tensor> inputs;
  if (std::ranges::count(model.inputs(), "input_ids", &TensorInfo::name) == 0) {
    for (const TensorInfo& info : model.inputs()) inputs.push_back(ones(info.type, info.shape));
    return [model, inputs] { model.run(inputs); };
  }
  const auto feed = [](Context& context, std::int64_t tokens) {
    std::vector<Tensor> given;
    for (const TensorInfo& info : context.inputs()) {
      const std::int64_t past = info.name == "attention_mask" ? context.length() : 0;
      given.push_back(ones(info.type, {1, past + tokens}));
    }
    context.run(given);
  };
  const auto context = std::make_shared<Context>(model);
  while (context->length() < kPromptTokens) feed(*context, 1);
  return [feed, context] {
    if (context->length() == 2 * kPromptTokens) context->truncate(kPromptTokens);
    feed(*context, 1);
  };
}

double median_ms(const std::function<void()>& request, double seconds) {
  request();
  std::vector<double> times;
  for (const double end = now_ns() + seconds * 1e9; times.size() < 3 || now_ns() < end;)
    times.push_back(time_ns(request) / 1e6);
  return median(times);
}

std::string with_spread(const std::vector<double>& figures) {
  return fmt::format("{:.2f} ({:.2f} to {:.2f})", median(figures), std::ranges::min(figures),
                     std::ranges::max(figures));
}

void compare(const Config& both, const std::filesystem::path& file, int rounds, double seconds) {
  std::vector<std::function<void()>> requests;
  for (const std::vector<std::string>& devices :
       {std::vector{both.devices[0]}, std::vector{both.devices[1]}, both.devices}) {
    Config config = both;
    config.devices = devices;
    requests.push_back(requester(Runtime(config).load(file)));
  }
  std::vector<std::vector<double>> times(requests.size());
  std::vector<double> gains;
  std::vector<double> side_by_side;
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < requests.size(); ++i)
      times[i].push_back(median_ms(requests[i], seconds));
    const double faster = std::min(times[0].back(), times[1].back());
    gains.push_back(faster / times[2].back());
    auto beside = std::async(std::launch::async, median_ms, requests[1], seconds);
    const double meanwhile = median_ms(requests[0], seconds);
    side_by_side.push_back(faster / meanwhile + faster / beside.get());
  }
  const double first = median(times[0]);
  const double second = median(times[1]);
  const double allowed = std::min(first, second) / std::max(first, second);
  fmt::print("| {} | {:.2f} | {:.2f} | {} | {} | {:.2f} | {:.0f}% | {:.2f} |\n",
             file.stem().string(), first, second, with_spread(times[2]), with_spread(gains),
             1 + allowed, 100 * (median(gains) - 1) / allowed, median(side_by_side));
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** words) try {
  if (count < 3) fail("expected a setting and some models");
  set_log_level(LogLevel::kWarning);
  Config config = config_for(words[1]);
  int rounds = 5;
  double seconds = 0.5;
  fmt::print("| ms | {} | {} | Both | Gain | Bound | Of the bound's gain | Side by side |\n",
             config.devices[0], config.devices[1]);
  for (const std::string word : std::span(words + 2, words + count)) {
    const std::size_t equals = word.find('=');
    const std::string key = word.substr(0, equals);
    const std::string value = word.substr(equals + 1);
    const std::size_t dot = key.find('.');
    if (equals == std::string::npos) {
      compare(config, word, rounds, seconds);
    } else if (key == "rounds") {
      rounds = std::max(std::stoi(value), 1);
    } else if (key == "verbose") {
      set_log_level(value == "true" ? LogLevel::kDebug : LogLevel::kWarning);
    } else if (key == "seconds") {
      seconds = std::stod(value);
    } else {
      config.plugins[key.substr(0, dot)].options[key.substr(dot + 1)] = value;
    }
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "share_benchmark: {}\n", error.what());
  return 1;
}
