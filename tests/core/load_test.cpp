// Many threads and many requests.

#include <malloc.h>

#include <deque>
#include <thread>

#include "core/faulty.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// Calls `use` on eight threads at once, and counts those for which it gave true.
template <class Use>
int successes_of_eight(const Use& use) {
  std::vector<std::future<bool>> threads(8);
  for (auto& thread : threads) thread = std::async(std::launch::async, use);
  return std::ranges::count(threads, true, &std::future<bool>::get);
}

bool runs_right(const Model& model, const Fault& sample, int rounds) {
  bool is_right = true;
  for (int i = 0; i < rounds; ++i) {
    is_right &=
        sample.is_right(i % 2 == 0 ? model.run(sample.inputs) : model.submit(sample.inputs).get());
  }
  return is_right;
}

Config over_four_devices() {
  return simulated({"cpu", kQueued, kOwnMemory, kShared},
                   {{"Abs*", kShared}, {"Tanh*", kOwnMemory}, {"Neg*", kQueued}});
}

TEST_CASE("eight threads share one model, one runtime, or nothing") {
  const Fault sample("", "");
  const Runtime runtime(over_four_devices());
  const Model model = runtime.load(sample.network);
  CHECK(successes_of_eight([&] { return runs_right(model, sample, 30); }) == 8);
  CHECK(successes_of_eight([&] { return runs_right(runtime.load(sample.network), sample, 10); }) ==
        8);
  CHECK(successes_of_eight([&] {
          return runs_right(Runtime(over_four_devices()).load(sample.network), sample, 10);
        }) == 8);
}

TEST_CASE("eight threads go on through a fallback") {
  Fault fault("faulty:2", "run", 40);
  fault.config.fallback = true;
  const Model model = Runtime(fault.config).load(fault.network);
  CHECK(successes_of_eight([&] { return runs_right(model, fault, 10); }) == 8);
  CHECK(model.fallbacks().size() == 1);
}

TEST_CASE("memory, threads and descriptors stay flat over 100,000 requests", "[full]") {
  const Fault sample("", "");
  const std::string other = GENERATE("opencl", "vulkan");
  SKIP_UNLESS(is_built(other), other + " is not built");
  Config config = on_devices({"cpu", other}, {{"Tanh*", other}});
  config.plugins[other].isolate = GENERATE(false, true);
  const Model model = Runtime(config).load(sample.network);
  const auto stream = [&](int count) {
    std::deque<std::future<std::vector<Tensor>>> futures;
    int right = 0;
    for (int i = 0; i < count || !futures.empty(); ++i) {
      if (i < count) futures.push_back(model.submit(sample.inputs));
      if (i < 8) continue;
      right += sample.is_right(futures.front().get()) ? 1 : 0;
      futures.pop_front();
    }
    return right;
  };
  stream(2000);
  const std::size_t memory = mallinfo2().uordblks;
  const auto threads = entries_in("/proc/self/task");
  const auto descriptors = entries_in("/proc/self/fd");
  CHECK(stream(100'000) == 100'000);
  // One lost allocation a request would be 3.2 MB at the least.
  CHECK(mallinfo2().uordblks < memory + 200'000);
  CHECK(entries_in("/proc/self/task") <= threads + 1);
  // A channel to the child is opened for each call that overlaps all the others.
  CHECK(entries_in("/proc/self/fd") <= descriptors + 2);
}

// .ci/run checks that the thread sanitizer objects to this.
TEST_CASE("a planted race between two partitions of one request", "[.race]") {
  Fault fault("faulty:0", "run", 1, "race");
  fault.config.pins.push_back({"Sigmoid*", "faulty:1"});
  fault.config.devices.emplace_back("faulty:1");
  const Model model = Runtime(fault.config).load(fault.network);
  for (int i = 0; i < 2000; ++i) REQUIRE(fault.is_right(model.run(fault.inputs)));
}

}  // namespace
}  // namespace tandem::test
