// How well plans fit the machine: throughput on two devices, a model of twice a device's limit, and
// a device that slows to half. Each figure is the median of rounds in turns, with their range.
//
//   fit_benchmark throughput|memory|slowed NETWORK [FIRST SECOND]
//
// The devices are two core groups of one core by default. For `memory` the second is then held to
// SSE2, so that the first stands in for a GPU.

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <deque>
#include <future>

#include "base/clock.hpp"
#include "execute/device_memory.hpp"
#include "networks/built_in.hpp"
#include "runtime/state.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace {

using namespace tandem;
using Figures = std::vector<double>;

constexpr int kRounds = 5;
constexpr double kTimingNs = 250e6;

void report(std::string_view title, const Figures& figures) {
  fmt::print("{:<44}{:9.3f}  ({:.3f} to {:.3f})\n", title, median(figures),
             std::ranges::min(figures), std::ranges::max(figures));
}

Figures ratios(Figures above, const Figures& below) {
  for (std::size_t i = 0; i < above.size(); ++i) above[i] /= below[i];
  return above;
}

Config with_devices(Config config, std::vector<std::string> devices) {
  config.devices = std::move(devices);
  return config;
}

backends::Registry& registry_of(const Model& model) {
  return Internals::state(model).runtime->registry;
}

/// The median of at least so many requests, which go on for at least so long.
double latency_ms(const Model& model, std::size_t requests, double least_ns = 0) {
  const std::vector<Tensor> inputs = model.create_inputs();
  Figures times;
  for (const double end = now_ns() + least_ns; times.size() < requests || now_ns() < end;)
    times.push_back(time_ns([&] { model.run(inputs); }));
  return median(times) / 1e6;
}

/// Between two requests' ends in a full queue, so that neither its filling nor its draining counts.
double requests_a_second(const Model& model) {
  const std::vector<Tensor> inputs = model.create_inputs();
  std::deque<std::future<std::vector<Tensor>>> pending;
  const auto serve_for = [&](double duration_ns) {
    int count = 0;
    const double start = now_ns();
    for (; count < 2 || now_ns() < start + duration_ns; ++count)
      pending.push_back(model.submit(inputs));
    return count / (now_ns() - start) * 1e9;
  };
  while (pending.size() <= model.max_in_flight()) pending.push_back(model.submit(inputs));
  const double rate = serve_for(2 * kTimingNs);
  for (auto& outputs : pending) outputs.get();
  return rate;
}

void measure_throughput(const Network& network, Config config) {
  config.goal = Goal::kThroughput;
  const std::vector<Model> models{Runtime(with_devices(config, {config.devices[0]})).load(network),
                                  Runtime(with_devices(config, {config.devices[1]})).load(network),
                                  Runtime(config).load(network)};
  std::vector<Figures> rates(models.size());
  Figures sums;
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < models.size(); ++i)
      rates[i].push_back(requests_a_second(models[i]));
    sums.push_back(rates[0].back() + rates[1].back());
  }
  report("requests a second on the first", rates[0]);
  report("on the second", rates[1]);
  report(models[2].plan().candidates[0].description, rates[2]);
  report("of the sum", ratios(rates[2], sums));
}

/// The least time if the first device could keep any part of a layer, in as many bytes as the file
/// has, with free transfers and no working memory. It is a share of the time on the second alone.
double allowed_share(const graph::Graph& graph, const Plan& unlimited, double bytes) {
  std::vector<std::pair<double, double>> gains;
  double alone = 0;
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    backends::MemoryLedger::Weights weights;
    execute::add_weights(graph, graph.nodes[id], weights);
    double size = 1;
    for (const auto& weight : weights) size += static_cast<double>(weight.second);
    const std::vector<Plan::Offer>& offers = unlimited.layers[id].offers;
    alone += offers[1].milliseconds;
    gains.emplace_back(std::max(offers[1].milliseconds - offers[0].milliseconds, 0.0) / size, size);
  }
  std::ranges::sort(gains, std::greater{});
  double time = alone;
  for (const auto& [gain_a_byte, size] : gains) {
    time -= gain_a_byte * std::clamp(bytes, 0.0, size);
    bytes -= size;
  }
  return time / alone;
}

void measure_memory(const Network& network, Config config) {
  const std::string first = config.devices[0];
  const auto left_on_first = [&](const Model& model) {
    const auto device = registry_of(model).find(first);
    return device->limit_memory().value_or(device->ledger().left());
  };
  constexpr std::uint64_t kAmple = std::uint64_t{1} << 30;
  Config whole = with_devices(config, {first});
  whole.memory[first] = kAmple;
  const std::uint64_t needed = kAmple - left_on_first(Runtime(whole).load(network));
  const Runtime unlimited(config);
  const double allowed = allowed_share(Internals::optimise(unlimited, network),
                                       unlimited.plan(network), static_cast<double>(needed) / 2);

  config.memory[first] = needed / 2;
  const Model alone = Runtime(with_devices(config, {config.devices[1]})).load(network);
  const Model limited = Runtime(config).load(network);
  Figures alone_ms;
  Figures limited_ms;
  Figures bounds;
  for (int round = 0; round < kRounds; ++round) {
    alone_ms.push_back(latency_ms(alone, 3, kTimingNs));
    limited_ms.push_back(latency_ms(limited, 3, kTimingNs));
    bounds.push_back(allowed * alone_ms.back());
  }
  fmt::print("the model takes {:.1f} MB on {}, and holds {:.1f} MB of a limit of {:.1f} MB\n",
             static_cast<double>(needed) / 1e6, first,
             static_cast<double>(config.memory[first] - left_on_first(limited)) / 1e6,
             static_cast<double>(needed) / 2e6);
  fmt::print("plan: {}\n", limited.plan().candidates[0].description);
  report("ms on the second alone", alone_ms);
  report("ms within the limit", limited_ms);
  report("gain", ratios(alone_ms, limited_ms));
  report("speed, of what the layers' times allow", ratios(bounds, limited_ms));
}

/// Halves the speed of a core group of one core, as throttling does: a timer takes its thread away
/// for half of every period.
class Throttle {
 public:
  Throttle(const Model& model, const std::string& group) {
    std::signal(SIGUSR1, [](int) {
      for (const double end = now_ns() + kPeriodNs / 2.0; now_ns() < end;) continue;
    });
    std::promise<pid_t> thread;
    registry_of(model).find(group)->threads().driver()->post([&] { thread.set_value(gettid()); });
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGUSR1;
    event._sigev_un._tid = thread.get_future().get();
    timer_create(CLOCK_MONOTONIC, &event, &timer_);
    const itimerspec period{{0, kPeriodNs}, {0, kPeriodNs}};
    timer_settime(timer_, 0, &period, nullptr);
  }
  Throttle(const Throttle&) = delete;
  Throttle& operator=(const Throttle&) = delete;
  ~Throttle() { timer_delete(timer_); }

 private:
  static constexpr long kPeriodNs = 100'000;
  timer_t timer_{};
};

void measure_slowdown(const Network& network, Config config) {
  constexpr std::size_t kWindow = 11;
  const std::string slowed = config.devices[0];
  Config fixed = config;
  fixed.adapt = false;
  const Model unmoved = Runtime(fixed).load(network);

  fixed.cache_folder = "";
  const Runtime fresh_runtime(fixed);
  test::GraphMaker tiny;
  const Model handle = fresh_runtime.load(tiny.finish({tiny.input({1})}));
  const Model fresh = [&] {
    const Throttle throttle(handle, slowed);
    return fresh_runtime.load(network);
  }();

  std::vector<Figures> ms(5);
  for (int round = 0; round < kRounds; ++round) {
    const Model model = Runtime(config).load(network);
    ms[0].push_back(latency_ms(model, 20));
    {
      const Throttle throttle(model, slowed);
      latency_ms(model, 30);
      ms[1].push_back(latency_ms(model, kWindow));
      latency_ms(model, 70 - kWindow);
      ms[2].push_back(latency_ms(model, kWindow));
    }
    for (const Model* other : {&unmoved, &fresh}) {
      const Throttle throttle(*other, slowed);
      ms[other == &fresh ? 4 : 3].push_back(latency_ms(*other, kWindow));
    }
  }
  fmt::print("first plan: {}; fresh plan: {}\n", unmoved.plan().candidates[0].description,
             fresh.plan().candidates[0].description);
  report("ms before", ms[0]);
  report("ms in a fresh plan", ms[4]);
  report("against that, without adapting", ratios(ms[3], ms[4]));
  report("after 30 requests", ratios(ms[1], ms[4]));
  report("after 100 requests", ratios(ms[2], ms[4]));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::map<std::string, void (*)(const Network&, Config)> settings{
      {"throughput", measure_throughput}, {"memory", measure_memory}, {"slowed", measure_slowdown}};
  const bool names_devices = words.size() == 4 && words[0] != "slowed";
  if ((words.size() != 2 && !names_devices) || !settings.contains(words[0]) ||
      networks::find_built_in(words[1]) == nullptr) {
    fmt::print(stderr, "usage: fit_benchmark throughput|memory|slowed NETWORK [FIRST SECOND]\n");
    return 2;
  }
  set_log_level(LogLevel::kError);
  const test::TemporaryFolder folder;
  Config config;
  config.cache_folder = folder / "cache";
  if (names_devices) {
    config.devices = {words[2], words[3]};
  } else {
    const Cores cores = allowed_cores();
    config.core_groups = {{"a", {cores.at(0)}}, {"b", {cores.at(1)}}};
    config.devices = {"a", "b"};
    if (words[0] == "memory") config.plugins["b"].options["isa"] = "sse2";
  }
  settings.at(words[0])(networks::find_built_in(words[1])->build({}), config);
}
