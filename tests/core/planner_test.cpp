// Devices with simulated costs stand in for real ones, so that no result depends on a clock.

#include <future>
#include <semaphore>

#include "base/cores.hpp"
#include "core/cost_models.hpp"
#include "core/simulated.hpp"
#include "execute/dispatcher.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using placement::Assignment;
using placement::CostModel;
using Names = std::vector<std::string>;

/// Two devices. Each unit reads the given earlier ones, or else the input; the last is the output.
CostModel two_devices(double handover,
                      const std::vector<std::pair<std::vector<double>, Assignment>>& units) {
  CostModel model{{{0, true, handover}, {1, true, handover}}};
  model.add_value(placement::kCaller, 0);
  for (std::uint32_t unit = 0; unit < units.size(); ++unit) {
    model.units.push_back({units[unit].first});
    if (units[unit].second.empty()) model.connect(0, unit);
    for (const std::uint32_t earlier : units[unit].second) model.connect(earlier + 1, unit);
    model.add_value(unit, 0);
  }
  model.values.back().is_output = true;
  return model;
}

Network branching() {
  GraphMaker g;
  const auto fork = g.conv(g.input({1, 4, 6, 6}), 8, 3, 3);
  const auto left = g.op("Relu", {g.conv(fork, 8, 1, 1)});
  return g.finish({g.op("Add", {left, g.op("Tanh", {fork})})});
}

Config planned(Config config, const TemporaryFolder& cache, Goal goal = Goal::kLatency) {
  config.goal = goal;
  config.cache_folder = cache.path();
  return config;
}

TEST_CASE("branches go side by side, unless the hand-overs cost more than that saves") {
  const auto diamond = [](double handover) {
    return two_devices(handover,
                       {{{10, 11}, {}}, {{50, 55}, {0}}, {{50, 55}, {0}}, {{10, 11}, {1, 2}}});
  };
  const Assignment split = placement::search_latency(diamond(2));
  CHECK(split[1] != split[2]);
  CHECK(placement::predict_latency(diamond(2), split) == 1 + 11 + 55 + 11 + 1);
  CHECK(placement::search_latency(diamond(60)) == Assignment{0, 0, 0, 0});

  CostModel one_chip = diamond(2);
  one_chip.devices[1].resource = 0;
  CHECK(placement::search_latency(one_chip) == Assignment{0, 0, 0, 0});
}

TEST_CASE("an island moves only if it repays both transfers") {
  const auto chain = [](double gain) {
    return two_devices(
        10, {{{10, 90}, {}}, {{50, 50 - gain}, {0}}, {{50, 50 - gain}, {1}}, {{10, 90}, {2}}});
  };
  CHECK(placement::search_latency(chain(9)) == Assignment{0, 0, 0, 0});
  CHECK(placement::search_latency(chain(11)) == Assignment{0, 1, 1, 0});
}

TEST_CASE("pipeline stages are balanced by each device's speed") {
  const CostModel model = two_devices(
      0, {{{30, 10}, {}}, {{30, 10}, {0}}, {{30, 10}, {1}}, {{10, 30}, {2}}, {{20, 30}, {3}}});
  const Assignment stages = placement::search_pipeline(model);
  CHECK(stages == Assignment{1, 1, 1, 0, 0});
  CHECK(placement::predict_period(model, stages) == 30);
}

TEST_CASE("a queue's transfers hide behind its compute, and a CPU's hand-overs do not") {
  const auto period = [](double handover, bool has_host_memory) {
    CostModel model = two_devices(handover, {{{30, 10}, {}}, {{30, 20}, {0}}});
    model.devices[1].has_host_memory = has_host_memory;
    return placement::predict_period(model, {1, 1});
  };
  CHECK(period(8, true) == 38);
  CHECK(period(8, false) == 30);
  CHECK(period(50, false) == 50);
}

TEST_CASE("a caller that waits for a queue itself saves the change of threads") {
  CostModel model = two_devices(20, {{{30, 10}, {}}, {{30, 20}, {0}}});
  model.devices[1].thread_hop = 8;
  CHECK(placement::predict_latency(model, {1, 1}) == 6 + 30 + 6);
  CHECK(placement::predict_latency(model, {0, 1}) == 10 + 30 + 20 + 20 + 6);
}

TEST_CASE("a device's costs are scaled to the period that it sustains") {
  CostModel model = two_devices(0, {{{30, 99}, {}}, {{30, 299}, {0}}});
  model.scale_to(1, 200);
  CHECK(model.units[0].cost == std::vector<double>{30, 50});
  CHECK(placement::predict_period(model, {1, 1}) == 200);
}

TEST_CASE("the search is near the optimum on simulated devices", "[large]") {
  constexpr int kGraphs = 20;
  double excess = 0;
  for (std::uint32_t seed = 0; seed < kGraphs; ++seed) {
    const CostModel model = random_cost_model(seed, seed % 2 == 0 ? 14 : 9, seed % 2 == 0 ? 2 : 3);
    const double found = placement::predict_latency(model, placement::search_latency(model));
    for (std::uint32_t device = 0; device < model.devices.size(); ++device) {
      REQUIRE(found <= placement::predict_latency(model, model.all_on(device)) + 1e-9);
    }
    excess += found / best_latency(model) - 1;
  }
  CHECK(excess / kGraphs < 0.05);
}

TEST_CASE("the fastest timed plan is chosen, around the pins, and gives the right answer") {
  const TemporaryFolder cache;
  const Goal goal = GENERATE(Goal::kLatency, Goal::kThroughput);
  const Config config =
      planned(simulated({kOwnMemory, "cpu", "reference"}, {{"Tanh*", kOwnMemory}}), cache, goal);
  const Network network = branching();
  const Model model = Runtime(config).load(network);
  const Plan& plan = model.plan();
  REQUIRE(plan.candidates.size() >= 2);
  for (const Plan::Candidate& other : plan.candidates) {
    CHECK(*plan.candidates[0].measured_ms <= 1.02 * other.measured_ms.value());
  }
  CHECK(plan.layers[3].device == kOwnMemory);
  REQUIRE(plan.layers[0].offers.size() == 3);
  CHECK(plan.layers[0].offers[0].is_measured);
  CHECK(plan.layers[0].offers[1].is_measured);
  CHECK_FALSE(plan.layers[0].offers[2].is_measured);
  CHECK(model.bytes_copied() == 0);
  CHECK(error_against_reference(network, config) < 1e-5);
}

TEST_CASE("nothing is measured with one device, no time, or a cached plan") {
  // The simulated devices fail to open while this file exists.
  const TemporaryFolder cache;
  const std::map<std::string, std::string> options{{"absent_if", cache / "absent"},
                                                   {"slow", "true"}};
  const Config config = planned(simulated({kQueued, "cpu"}, {}, options), cache);
  const Network network = branching();
  SECTION("one device and the reference") {
    cache.write("absent", "");
    const Plan plan =
        Runtime(planned(simulated({kQueued, "reference"}, {}, options), cache)).plan(network);
    CHECK(devices_of(plan) == Names(5, kQueued));
    CHECK_FALSE(plan.candidates.at(0).measured_ms);
    CHECK_THROWS_WITH(Runtime(config).plan(network), contains("sim:1: cannot open"));
  }
  SECTION("the reference listed first") {
    const Config slow_first = planned(simulated({"reference", kQueued, "cpu"}, {}, options), cache);
    CHECK(devices_of(Runtime(slow_first).plan(network)) == Names(5, "reference:0"));
  }
  SECTION("no time") {
    cache.write("absent", "");
    Config hurried = config;
    hurried.planning_seconds = 0;
    CHECK_FALSE(Runtime(hurried).plan(network).layers[0].offers[0].is_measured);
  }
  SECTION("a cached plan, whose unused device is not even opened") {
    const Plan measured = Runtime(config).plan(network);
    REQUIRE(std::ranges::count(devices_of(measured), kQueued) == 0);
    cache.write("absent", "");
    const Plan cached = Runtime(config).load(network).plan();
    CHECK(devices_of(cached) == devices_of(measured));
    CHECK(cached.candidates.size() == measured.candidates.size());
    CHECK(cached.layers[0].offers[0].milliseconds == measured.layers[0].offers[0].milliseconds);

    Config other = config;
    other.precision = Precision::kFloat16;
    CHECK_THROWS_WITH(Runtime(other).plan(network), contains("cannot open"));
  }
}

constexpr std::string_view kVersion1Plan = R"(version = 1
[[candidates]]
description = "by hand"
predicted_ms = 1.5
[[placements]]
Conv_0 = "sim:2"
Conv_1 = "cpu"
Relu_2 = "cpu"
Tanh_3 = "sim:4"
Add_4 = "reference"
[[placements]]
Conv_0 = "sim:1"
Conv_1 = "sim:1"
Relu_2 = "sim:1"
Tanh_3 = "sim:1"
Add_4 = "sim:1"
)";

TEST_CASE("a saved plan is followed, saved again, and serves submitted requests") {
  const TemporaryFolder folder;
  Config config = planned(simulated({}), folder);
  config.plan_file = folder.write("plan.toml", kVersion1Plan);
  const Network network = branching();
  std::optional<Model> model = Runtime(config).load(network);
  const Plan plan = model->plan();
  CHECK(plan.layers[0].device == kOwnMemory);
  CHECK(plan.layers[4].device == "reference:0");
  CHECK(plan.replicas == std::vector<Names>{Names(5, kQueued)});

  plan.save(*config.plan_file);
  CHECK(devices_of(Runtime(config).plan(network)) == devices_of(plan));
  CHECK(Runtime(config).plan(network).replicas == plan.replicas);

  std::vector<std::future<std::vector<Tensor>>> futures(40);
  for (std::size_t i = 0; i < futures.size(); ++i)
    futures[i] = model->submit(random_inputs(network, i));
  CHECK_THROWS_WITH(model->submit({}), contains("1 input(s)"));
  model.reset();
  const Model oracle = Runtime(on_devices({"reference"})).load(network);
  for (std::size_t i = 0; i < futures.size(); ++i) {
    CHECK(relative_error(futures[i].get()[0], oracle.run(random_inputs(network, i))[0]) < 1e-5);
  }
}

TEST_CASE("a plan keeps odd and repeated layer names apart") {
  GraphMaker g;
  const auto y = g.op("Neg", {g.op("Tanh", {g.op("Abs", {g.input({2})})})});
  for (graph::Node& node : g.graph.nodes) node.name = "a \"b\"\n\\é.c = 1";
  g.graph.nodes[1].device_hint = kQueued;
  const TemporaryFolder folder;
  Config config = simulated({"reference", kQueued});
  Runtime(config).plan(g.finish({y})).save(folder / "plan.toml");
  g.graph.nodes[1].device_hint.clear();
  config.plan_file = folder / "plan.toml";
  CHECK(devices_of(Runtime(config).plan(g.finish({y}))) ==
        Names{"reference:0", kQueued, "reference:0"});
}

TEST_CASE("a plan for another model or a missing device is refused by name") {
  const auto [from, to, message] = GENERATE(table<const char*, const char*, const char*>({
      {"Conv_0 = \"sim:2\"\nConv_1 = \"cpu\"\nRelu_2", "a = \"cpu\"\nb = \"cpu\"\nc",
       "plan.toml:6: the plan is for another model: this one has no layer 'a'"},
      {"Conv_0 = \"sim:2\"\nConv_1 = \"cpu\"\nRelu_2", "a",
       "the plan is for another model: it lacks layer 'Conv_0'"},
      {"sim:4", "npu:0", "plan.toml: device 'npu:0' has no plugin"},
      {"version = 1", "version = 3", "reads only version = 1 to 2"},
  }));
  std::string text(kVersion1Plan);
  text.replace(text.find(from), std::string_view(from).size(), to);
  const TemporaryFolder folder;
  Config config = simulated({});
  config.plan_file = folder.write("plan.toml", text);
  CHECK_THROWS_WITH(Runtime(config).plan(branching()), contains(message));
}

TEST_CASE("submitting blocks while the bound is reached") {
  std::counting_semaphore<> may_finish(0);
  std::atomic<int> finished = 0;
  execute::Dispatcher dispatcher(2, 3);
  const auto job = [&](std::size_t /*worker*/) {
    may_finish.acquire();
    ++finished;
  };
  for (int i = 0; i < 3; ++i) dispatcher.submit(job);
  auto fourth = std::async(std::launch::async, [&] {
    dispatcher.submit(job);
    return finished.load();
  });
  CHECK(fourth.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  may_finish.release(4);
  CHECK(fourth.get() >= 1);
}

TEST_CASE("a submitted request's failure arrives in its future") {
  const Network network = branching();
  const Model model = Runtime(simulated({kOwnMemory}, {}, {{"fail_once", "queue"}})).load(network);
  CHECK_THROWS_WITH(model.submit(random_inputs(network)).get(), contains("the planted failure"));
  CHECK(model.submit(random_inputs(network)).get().size() == 1);
}

TEST_CASE("core groups are devices") {
  const Cores cores = allowed_cores();
  SKIP_UNLESS(cores.size() >= 2 && container_core_limit().value_or(2) >= 2, "needs two cores");
  const TemporaryFolder cache;
  Config config = planned({}, cache, GENERATE(Goal::kLatency, Goal::kThroughput));
  config.plugins["opencl"].enabled = false;
  config.core_groups = {{"big", {cores[0]}}, {"little", {cores[1]}}};
  config.pins = {{"Tanh*", "little"}, {"Conv_1", "big"}};
  const Network network = branching();
  CHECK(error_against_reference(network, config) < 1e-5);
  for (const std::string& device : devices_of(Runtime(config).plan(network))) {
    CHECK((device == "big" || device == "little"));
  }

  config.pins.clear();
  config.core_groups = {{"both", {cores[0], cores[1]}}};
  CHECK(error_against_reference(network, config) < 1e-5);
  config.core_groups["other"] = {cores[1]};
  CHECK_THROWS_WITH(Runtime(config), "core group 'other': shares a core with 'both'");
  config.core_groups = {{"far", {1000}}};
  CHECK_THROWS_WITH(Runtime(config), contains("has cores 1000, but the process may use only"));
  config.core_groups = {{"reference", {cores[0]}}};
  CHECK_THROWS_WITH(Runtime(config), contains("the name is taken"));
}

TEST_CASE("lists of cores and containers' limits are read") {
  CHECK(parse_cores("6, 0-2") == Cores{0, 1, 2, 6});
  CHECK(cores_text({0, 1, 2, 6}) == "0-2,6");
  for (const char* wrong : {"", "3-1", "1,", "a", "1-99999"})
    CHECK_THROWS_AS(parse_cores(wrong), Error);

  const TemporaryFolder root;
  root.write("pod/app/cpu.max", "max 100000\n");
  const auto version2 = root.write("membership", "0::/pod/app\n");
  CHECK_FALSE(container_core_limit(version2, root.path()));
  root.write("pod/cpu.max", "250000 100000\n");
  CHECK(container_core_limit(version2, root.path()) == 2U);
  root.write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  CHECK(container_core_limit(root.write("old", "4:cpu,cpuacct:/\n"), root.path()) == 1U);
}

}  // namespace
}  // namespace tandem::test
