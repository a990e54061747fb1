// Which devices the planner compiles for and times, when the caller lists none.

#include "placement/contenders.hpp"

#include "backends/registry.hpp"
#include "core/simulated.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// `estimates` is as plugins/simulated.cpp reads it. The first two devices are one GPU.
Config with_two_apis(const std::string& estimates,
                     std::map<std::string, std::string> options = {}) {
  options["estimates"] = estimates;
  Config config = simulated({}, {}, std::move(options));
  config.goal = Goal::kLatency;
  config.cache_folder = "";  // A cached plan would be followed without a trial.
  for (const char* plugin : {"opencl", "vulkan"}) {
    if (std::filesystem::exists(build_path(std::string("lib/tandem/") + plugin + ".so")))
      config.plugins[plugin].enabled = false;
  }
  return config;
}

Network two_activations() {
  GraphMaker g;
  return g.finish({g.op("Tanh", {g.op("Sigmoid", {g.input({1, 16})})})});
}

/// The devices that were timed alone, in alphabetical order.
std::vector<std::string> timed_devices(const Config& config) {
  const Model model = Runtime(config).load(two_activations());
  std::vector<std::string> names;
  for (const Plan::Candidate& candidate : model.plan().candidates) {
    if (candidate.measured_ms && candidate.description.find(' ') == std::string::npos)
      names.push_back(candidate.description.starts_with("sim") ? candidate.description : "cpu");
  }
  std::ranges::sort(names);
  return names;
}

Config without_cpu(Config config) {
  config.plugins["cpu"].enabled = false;
  return config;
}

const std::vector<std::string> kBothApis{"sim:0", "sim:1"};

TEST_CASE("nothing is compiled for an API that is expected to lose") {
  const bool first_wins = GENERATE(true, false);
  const TemporaryFolder folder;
  const Config config = without_cpu(
      with_two_apis(first_wins ? "1e6 1.2e6" : "1.2e6 1e6", {{"journal", folder / "journal"}}));
  const Model model = Runtime(config).load(two_activations());
  CHECK(devices_of(model.plan()) == std::vector<std::string>(2, first_wins ? "sim:0" : "sim:1"));
  const std::string calls = read_text(folder / "journal");
  CHECK(std::ranges::count(calls, 'c') == 1);
  CHECK(std::ranges::count(calls, 'x') == 0);
}

TEST_CASE("two APIs that may each win are compiled side by side, and timed") {
  CHECK(timed_devices(without_cpu(with_two_apis("1e6 1.05e6", {{"meet_compiles", "true"}}))) ==
        kBothApis);
}

TEST_CASE("estimates that a plugin does not vouch for rule out no device") {
  // Such is every plugin that was written for ABI 1.0.
  const std::string estimates = GENERATE("1e6 -9e6", "-1e6 9e6");
  CHECK(timed_devices(without_cpu(with_two_apis(estimates))) == kBothApis);
}

TEST_CASE("a slow API stays if it is listed, has a pin, or alone takes a layer") {
  Config config = without_cpu(with_two_apis("1e6 9e6"));
  SECTION("listed") {
    config.devices = kBothApis;
    CHECK(timed_devices(config) == kBothApis);
    return;
  }
  SECTION("pinned") { config.pins = {{"Tanh*", "sim:1"}}; }
  SECTION("needed") { config.plugins["sim"].options["first_refuses"] = "Tanh"; }
  CHECK(devices_of(Runtime(config).load(two_activations()).plan())[1] == "sim:1");
}

TEST_CASE("no mixture is tried beside a GPU that has measured four times as fast") {
  const bool is_calibrated = GENERATE(true, false);
  backends::Registry registry(with_two_apis(is_calibrated ? "1e6 1e6" : "-1e6 -1e6"),
                              std::make_shared<backends::ThreadPool>(1));
  const auto all_on = [&](const char* name) {
    return std::vector(2, partition::Choice{registry.find(name)});
  };
  auto gpu = all_on("sim:0");
  CHECK(placement::leaves_no_share(gpu, 1, all_on("cpu"), 4.1) == is_calibrated);
  CHECK(placement::leaves_no_share(gpu, 1, all_on("sim:1"), 1) == is_calibrated);
  CHECK(!placement::leaves_no_share(gpu, 1, all_on("cpu"), 3.9));
  CHECK(!placement::leaves_no_share(all_on("cpu"), 1, gpu, 9));
  gpu[1].is_fixed = true;
  CHECK(!placement::leaves_no_share(gpu, 1, all_on("cpu"), 9));
}

TEST_CASE("a GPU that is far slower than the CPU is timed only for throughput", "[large]") {
  Config config = with_two_apis("1e6 9e6");
  const Model model = Runtime(config).load(two_activations());
  CHECK(!devices_of(model.plan())[0].starts_with("sim"));
  CHECK(timed_devices(config).empty());
  config.goal = Goal::kThroughput;
  CHECK(timed_devices(config) == std::vector<std::string>{"cpu", "sim:0"});
}

}  // namespace
}  // namespace tandem::test
