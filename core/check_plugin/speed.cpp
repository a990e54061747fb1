#include "check_plugin/speed.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/fail.hpp"
#include "check_plugin/peak.hpp"
#include "graph/operators.hpp"

namespace tandem::check {
namespace {

/// Sorted, from five calls or more that together take 30 ms or more.
std::vector<double> sample_milliseconds(const Session& session, const std::function<void()>& body) {
  std::vector<double> times;
  session.threads().execute([&] {
    double total = 0;
    while (times.size() < 5 || total < 30) {
      const auto start = std::chrono::steady_clock::now();
      body();
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      times.push_back(time.count());
      total += time.count();
    }
  });
  std::ranges::sort(times);
  return times;
}

Peak processor_peak(const Session& session) {
  const unsigned threads = session.threads().thread_count();
  MultiplyAddLoop loop = widest_multiply_add_loop();
  const auto call = [](void* context, std::uint64_t) {
    static_cast<const MultiplyAddLoop*>(context)->run();
  };
  // The best of a longer stretch, since another process can only slow it.
  double best = std::numeric_limits<double>::infinity();
  for (int stretch = 0; stretch < 10; ++stretch) {
    const auto times =
        sample_milliseconds(session, [&] { session.threads().parallel_for(threads, call, &loop); });
    best = std::min(best, times.front());
  }
  return {loop.operations * threads / best / 1e6,
          fmt::format("independent {} multiply-adds in registers, on {} thread{}",
                      loop.instructions, threads, threads == 1 ? "" : "s")};
}

/// The ABI gives no way to run a bare loop on a device, so its largest product stands in.
Peak device_peak(const Session& session) {
  Case product("Conv", "peak", Accuracy::kSummed);
  product.output(product.conv(product.input({1, 1024, 64, 64}), {1024}, square(1)));
  const Trial trial = session.make_trial(product, {"", Layout::kLastIfOffered});
  if (!query(session.device(), trial)[0].supported) return {};
  const Sample sample = session.sample(trial, 0);
  session.step("measuring the peak");
  const auto program = compile(session.device(), trial);
  Execution execution(session.device(), program.get(), trial);
  execution.check(sample);
  const Timing timing = time_runs(session, execution, trial);
  return {timing.work / timing.milliseconds / 1e6,
          "this plugin's own 1x1 convolution of 1024 to 1024 channels on 64x64 pixels"};
}

}  // namespace

Timing time_runs(const Session& session, Execution& execution, const Trial& trial) {
  session.step("being timed");
  const std::vector<double> times = sample_milliseconds(session, [&] { execution.run(); });
  Timing timing{times[times.size() / 2], 0};
  for (const graph::Node& node : trial.graph.nodes) {
    timing.work += graph::estimate_work(trial.graph, node);
  }
  return timing;
}

Peak measure_peak(const Session& session) {
  const bool is_processor = std::string_view(session.device().info().hardware.text) == "cpu";
  return is_processor ? processor_peak(session) : device_peak(session);
}

}  // namespace tandem::check
