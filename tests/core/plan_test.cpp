#include <algorithm>

#include "backends/registry.hpp"
#include "core/simulated.hpp"
#include "partition/schedule.hpp"
#include "placement/placer.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Names = std::vector<std::string>;
using Indices = std::vector<std::size_t>;

GraphMaker chain(const Names& ops) {
  GraphMaker g;
  graph::ValueId x = g.input({1, 4, 3, 3});
  for (const std::string& op : ops) x = g.op(op, {x});
  return g;
}

Network to_the_end(GraphMaker g) { return g.finish(g.graph.nodes.back().outputs); }

Plan plan_of(const Network& network, const Config& config) { return Runtime(config).plan(network); }

partition::Partitioning schedule_of(const Network& network, const Config& config) {
  backends::Registry registry(config, std::make_shared<backends::ThreadPool>(1));
  const graph::Graph& graph = Internals::graph(network);
  return partition::schedule(graph, placement::place(graph, config, registry));
}

TEST_CASE("a layer goes to the first listed device that takes it") {
  const Network network = to_the_end(chain({"Abs", "Tanh", "Relu"}));
  const Plan plan =
      plan_of(network, simulated({kOwnMemory, "reference"}, {}, {{"refuse", "Tanh"}}));
  CHECK(devices_of(plan) == Names{kOwnMemory, "reference:0", kOwnMemory});
  CHECK(plan.layers[1].reason == "refused by sim:2: it was told to refuse this");
  CHECK_THROWS_WITH(plan_of(network, simulated({kOwnMemory}, {}, {{"refuse", "Tanh"}})),
                    "no device takes layer 'Tanh_1' (Tanh): sim:2: it was told to refuse this");
}

TEST_CASE("with no list, real devices come first and a fall to the reference is reported") {
  const Network network = to_the_end(chain({"Abs", "Tanh"}));
  Config config = simulated({}, {}, {{"refuse", "Tanh"}});
  config.plugins["opencl"].enabled = false;
  CHECK(plan_of(network, config).layers[0].device == kSynchronous);
  CHECK(plan_of(network, config).layers[1].warnings.empty());

  config.plugins["cpu"].enabled = false;
  const Plan::Layer fallen = plan_of(network, config).layers[1];
  CHECK(fallen.device == "reference:0");
  CHECK_THAT(fallen.warnings.at(0), contains("falls to the slow reference device"));
}

TEST_CASE("pins are globs, and the last match wins") {
  GraphMaker g = chain({"Abs", "Tanh", "Relu"});
  g.graph.nodes[0].name = "block/a[0]";
  g.graph.nodes[1].name = "block/deep/b";
  const Config config =
      simulated({"reference", kQueued, kShared}, {{"block/*", kQueued}, {"block/a[0]", kShared}});
  const Plan plan = plan_of(to_the_end(g), config);
  CHECK(devices_of(plan) == Names{kShared, kQueued, "reference:0"});
  CHECK(plan.layers[1].reason == "pinned by 'block/*'");
}

TEST_CASE("a pin follows a layer into the one that it is folded into") {
  GraphMaker g;
  const auto x = g.op("Mul", {g.conv(g.input({1, 2, 3, 3}), 2, 1, 1), g.random_constant({})});
  g.op("Tanh", {x});
  const Config config =
      simulated({"reference", kQueued}, {{"Mul_1", kQueued}, {"Tanh_2", kQueued}});
  CHECK(devices_of(plan_of(g.finish({x}), config)) == Names{kQueued});
}

TEST_CASE("a pin or device that cannot be obeyed is an error") {
  const Network network = to_the_end(chain({"Abs", "Tanh"}));
  CHECK_THROWS_WITH(plan_of(network, on_devices({"reference"}, {{"conv*", "reference"}})),
                    contains("pin 'conv*=reference' matches no layer"));
  CHECK_THROWS_WITH(
      plan_of(network, simulated({}, {{"T*", kQueued}}, {{"refuse", "Tanh"}})),
      "pin 'T*=sim:1': sim:1 refuses layer 'Tanh_1' (Tanh): it was told to refuse this");
  CHECK_THROWS_WITH(plan_of(network, simulated({"reference"}, {{"*", kQueued}})),
                    contains("not among those listed: reference"));
  CHECK_THROWS_WITH(plan_of(network, on_devices({}, {{"*", "npu"}})),
                    contains("pin '*=npu': device 'npu' has no plugin"));
  CHECK_THROWS_WITH(Runtime(on_devices({"npu", "cpu"})), contains("device 'npu' has no plugin"));
  CHECK_THROWS_WITH(Runtime(on_devices({"reference:1"})), contains("the plugin found 1 device(s)"));
  CHECK_THROWS_WITH(Runtime(on_devices({"reference:x"})), contains("PLUGIN:INDEX"));
}

TEST_CASE("hints give way to pins and refusals, and the plan says so") {
  GraphMaker g = chain({"Abs", "Tanh", "Relu"});
  for (graph::Node& node : g.graph.nodes) node.device_hint = kQueued;
  g.graph.nodes[0].hints["method"] = "winograd";
  const Network network = to_the_end(g);

  const Plan plan = plan_of(
      network, simulated({"reference", kQueued}, {{"Relu_2", "reference"}}, {{"refuse", "Tanh"}}));
  CHECK(devices_of(plan) == Names{kQueued, "reference:0", "reference:0"});
  CHECK(plan.layers[0].warnings == Names{"sim:1 does not follow method = winograd"});
  CHECK_THAT(plan.layers[1].warnings.at(0), contains("sim:1 (its device hint) refuses it"));

  CHECK_THAT(plan_of(network, on_devices({"reference"})).layers[1].warnings.at(0),
             contains("not among those listed"));
  CHECK_THROWS_WITH(plan_of(network, {}), contains("layer 'Abs_0' (Abs): device 'sim:1'"));
}

TEST_CASE("a plugin's group is never cut, and it is asked again when a pin would cut it") {
  GraphMaker g = chain({"Abs", "Relu"});
  const auto side = g.op("Tanh", g.graph.nodes[0].outputs);
  const Network network = g.finish({g.graph.nodes[1].outputs[0], side});
  const auto plan_with = [&](const Names& devices, const std::vector<Pin>& pins) {
    return plan_of(network, simulated(devices, pins, {{"group", "true"}}));
  };
  const Plan whole = plan_with({kOwnMemory, "reference"}, {});
  CHECK(whole.partitions.at(0).layers == Indices{0, 1});
  CHECK(devices_of(plan_with({"reference", kOwnMemory}, {{"Relu_1", kOwnMemory}})) ==
        devices_of(whole));
  CHECK(devices_of(plan_with({kOwnMemory, "reference"}, {{"Relu_1", "reference"}})) ==
        Names(3, "reference:0"));
}

TEST_CASE("partitions do not merge into a cycle") {
  GraphMaker g = chain({"Abs", "Tanh"});
  const Network network =
      g.finish({g.op("Add", {g.graph.nodes[0].outputs[0], g.graph.nodes[1].outputs[0]})});
  const Config config = simulated({kOwnMemory, "reference"}, {{"Tanh_1", "reference"}});
  const Plan plan = plan_of(network, config);
  REQUIRE(plan.partitions.size() == 3);
  CHECK(plan.partitions[2].after == Indices{0, 1});
  CHECK(error_against_reference(network, config) == 0);
}

TEST_CASE("a partition ends where another device waits, and siblings share one") {
  GraphMaker g = chain({"Abs", "Neg"});
  const auto fork = g.graph.nodes[1].outputs;
  const auto joined =
      g.op("Concat", {g.op("Relu", fork), g.op("Tanh", fork), g.op("Exp", fork)}, {{"axis", 1}});
  const Plan plan =
      plan_of(g.finish({joined}), simulated({"reference", kOwnMemory}, {{"Tanh_3", kOwnMemory}}));
  REQUIRE(plan.partitions.size() == 4);
  CHECK(plan.partitions[0].layers == Indices{0, 1});
  CHECK(plan.partitions[plan.layers[2].partition].layers == Indices{2, 4});
  CHECK(plan.partitions[1].after == Indices{0});
  CHECK(plan.partitions[2].after == Indices{0});
  CHECK(plan.partitions[3].layers == Indices{5});
}

TEST_CASE("a value with three readers on another device moves once") {
  GraphMaker g = chain({"Abs"});
  const auto shared = g.graph.nodes[0].outputs[0];
  auto x = g.op("Tanh", {shared});
  x = g.op("Add", {g.op("Neg", {x}), shared});
  x = g.op("Add", {g.op("Neg", {x}), shared});
  const Network network = g.finish({x});
  const Config config =
      simulated({kOwnMemory, "reference"}, {{"Abs_0", "reference"}, {"Neg_*", "reference"}});
  const Model model = Runtime(config).load(network);
  CHECK(std::ranges::count(model.plan().transfers, "Abs_0", &Plan::Transfer::value) == 1);
  model.run(random_inputs(network));
  CHECK(model.plan().transfers.size() == 6);
  CHECK(model.bytes_copied() == sizeof(float) * 36 * 6);
}

TEST_CASE("memory is reused along a chain, but never between branches that can overlap") {
  const Config config = simulated({"reference", kSynchronous}, {{"Tanh*", kSynchronous}});
  const Network line = to_the_end(chain({"Abs", "Tanh", "Abs", "Tanh", "Abs", "Tanh", "Abs"}));
  CHECK(schedule_of(line, config).slots.size() == 2);

  GraphMaker g;
  const auto branch = [&] { return g.op("Abs", {g.op("Tanh", {g.op("Abs", {g.input({4})})})}); };
  CHECK(schedule_of(g.finish({branch(), branch()}), config).slots.size() == 4);
}

}  // namespace
}  // namespace tandem::test
