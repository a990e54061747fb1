#include "placement/timing.hpp"

#include <cstring>
#include <future>
#include <set>

#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/job_thread.hpp"

namespace tandem::placement {
namespace {

constexpr double kBurstNs = 40e6;
constexpr double kProfileNs = 100e6;
constexpr double kStreamNs = 120e6;
constexpr std::size_t kMostRuns = 100;

void tile(std::span<const std::byte> element, std::span<std::byte> bytes) {
  std::ranges::copy(element, bytes.begin());
  for (std::size_t done = element.size(); done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
}

/// Inputs and outputs for one request.
class Trial {
 public:
  Trial(execute::Executor& executor, int filler, const graph::Sizes* sizes = nullptr)
      : executor_(executor), sizes_(sizes) {
    Tensor number(DataType::kInt32, {});
    number.values<std::int32_t>()[0] = filler;
    for (const auto& [id, crossing] : executor.schedule().crossings) {
      if (!crossing.is_callers) continue;
      const Tensor element = number.converted(crossing.type);
      const Shape shape = at_sizes(crossing.dims);
      const std::span bytes =
          tensors_.emplace_back(executor.create_tensor(id, crossing.type, shape)).bytes();
      if (crossing.generator) {
        crossing.generator->fill(at_sizes(crossing.generator->arguments), bytes);
      } else {
        tile(element.bytes(), bytes);
      }
      bindings_.push_back({id, bytes.data()});
    }
  }

  void run(execute::Timeline* timeline = nullptr) const {
    throw_if_cancelled();
    executor_.run(bindings_, sizes_, timeline);
  }

 private:
  Shape at_sizes(const graph::Dims& dims) const {
    Shape numbers = dims.sample();
    for (std::size_t i = 0; sizes_ != nullptr && i < numbers.size(); ++i)
      numbers[i] = (*sizes_)[dims[i]];
    return numbers;
  }

  execute::Executor& executor_;
  const graph::Sizes* sizes_;
  std::vector<Tensor> tensors_;
  std::vector<execute::Binding> bindings_;
};

/// At least twice, since the first run after a pause finds cold caches and sleeping threads.
template <class Body>
void repeat_for(double duration, const Body& body) {
  const double end = now_ns() + duration;
  for (std::size_t runs = 0; runs < 2 || (runs < kMostRuns && now_ns() < end); ++runs) body();
}

template <class Body>
double median_time(const Body& body) {
  std::vector<double> samples;
  repeat_for(kBurstNs / 4, [&] { samples.push_back(time_ns(body)); });
  return median(samples);
}

/// Through a flow graph, as a partition of a mixed plan goes.
double time_handover(const execute::Task& task, backends::ThreadPool& threads) {
  constexpr std::size_t kLength = 16;
  std::vector<execute::Task> chain(kLength, task);
  for (std::size_t i = 1; i < kLength; ++i) chain[i].after = {i - 1};
  execute::TaskGraph flow(std::move(chain), threads);
  return median_time([&] { flow.run(); }) / kLength;
}

constexpr std::size_t kProbeBytes = 1 << 20;

CostModel::Device time_host_links(backends::Device& device, backends::ThreadPool& threads) {
  execute::Task task;
  const auto fork_and_join = [&] {
    device.threads().parallel_for(
        device.threads().thread_count(), [](void*, std::uint64_t) {}, nullptr);
  };
  task.finisher = device.threads().driver();
  task.computes = task.finisher == nullptr;
  (task.computes ? task.start : task.finish) = fork_and_join;

  std::vector<char> source(kProbeBytes);
  std::vector<char> destination(kProbeBytes);
  const double copy = median_time([&] { destination = source; });
  return {0, true, time_handover(task, threads), copy / kProbeBytes, 0};
}

CostModel::Device time_queued_links(backends::Device& device, backends::ThreadPool& threads) {
  std::vector<std::byte> plain(kProbeBytes);
  const auto pinned = device.allocate_pinned(kProbeBytes);
  std::byte* const host = pinned ? pinned.get() : plain.data();
  const auto buffer = device.allocate(kProbeBytes);
  const auto queue = device.create_queue();
  const auto move = [&](std::int32_t access, std::size_t bytes) {
    if (device.info().memory == TANDEM_MEMORY_SHARED && bytes == kProbeBytes) {
      device.map(queue.get(), buffer.get(), access);
      device.unmap(queue.get(), buffer.get());
    } else if (access == TANDEM_ACCESS_WRITE) {
      device.write(queue.get(), buffer.get(), host, bytes);
    } else {
      device.read(queue.get(), buffer.get(), host, bytes);
    }
    device.wait(queue.get(), device.signal(queue.get()));
  };
  const auto time_for_each_byte = [&](std::int32_t access) {
    const double large = median_time([&] { move(access, kProbeBytes); });
    return std::max(large - median_time([&] { move(access, 4); }), 0.0) / kProbeBytes;
  };
  const double upload = time_for_each_byte(TANDEM_ACCESS_WRITE);
  const double download = time_for_each_byte(TANDEM_ACCESS_READ);

  const double round_trip = median_time([&] { move(TANDEM_ACCESS_READ, 4); });
  JobThread waiter;
  const double hop = time_handover({{}, [] {}, true, [] {}, &waiter}, threads);
  return {0, false, round_trip + hop, upload, download, hop};
}

}  // namespace

StepsByDevice time_steps(execute::Executor& executor, int filler) {
  const Trial trial(executor, filler);
  trial.run();
  std::vector<execute::Timeline> runs;
  repeat_for(kProfileNs, [&] { trial.run(&runs.emplace_back()); });

  StepsByDevice steps;
  for (std::size_t index = 0;
       const partition::Partition& partition : executor.schedule().partitions) {
    std::set<graph::NodeId> untimed(partition.nodes.begin(), partition.nodes.end());
    for (std::size_t step = 0; step < runs[0][index].steps.size(); ++step) {
      backends::StepTime typical = runs[0][index].steps[step];
      std::vector<double> samples;
      samples.reserve(runs.size());
      for (const auto& run : runs) samples.push_back(run[index].steps.at(step).nanoseconds);
      typical.nanoseconds = median(samples);
      for (std::uint32_t& node : typical.nodes) untimed.erase(node = partition.nodes[node]);
      steps[partition.device].push_back(std::move(typical));
    }
    for (const graph::NodeId id : untimed) steps[partition.device].push_back({{id}});
    ++index;
  }
  return steps;
}

double time_latency(execute::Executor& executor, int filler, const graph::Sizes* sizes) {
  const Trial trial(executor, filler, sizes);
  std::vector<double> samples;
  repeat_for(kBurstNs, [&] { samples.push_back(time_ns([&] { trial.run(); })); });
  return median(samples);
}

double time_period(const Executors& executors, int filler) {
  std::vector<Trial> trials;
  for (const auto& executor : executors) {
    for (std::size_t i = 0; i < executor->useful_requests(); ++i)
      trials.emplace_back(*executor, filler);
  }
  // All go on until the last has its figure, or that one would be timed on an idle machine.
  std::atomic<std::size_t> still_timing = trials.size();
  const auto requests_a_nanosecond = [&](const Trial& trial) {
    int runs = 0;
    double start = 0;
    try {
      trial.run();
      for (start = now_ns(); runs < 2 || now_ns() < start + kStreamNs; ++runs) trial.run();
    } catch (...) {
      --still_timing;
      throw;
    }
    const double rate = runs / (now_ns() - start);
    for (--still_timing; still_timing != 0;) trial.run();
    return rate;
  };
  std::vector<std::future<double>> rates;
  rates.reserve(trials.size());
  for (const Trial& trial : trials) {
    rates.push_back(std::async(std::launch::async, requests_a_nanosecond, std::cref(trial)));
  }
  double total = 0;
  for (auto& rate : rates) total += rate.get();
  return 1 / total;
}

CostModel::Device time_links(backends::Device& device, backends::ThreadPool& threads) {
  return device.has_host_memory() ? time_host_links(device, threads)
                                  : time_queued_links(device, threads);
}

}  // namespace tandem::placement
