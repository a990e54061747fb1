// Saved plans from a release that named, fused or split the layers in another way.

#include "core/simulated.hpp"
#include "placement/plan_file.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Texts = std::vector<std::string>;

struct StalePlan {
  explicit StalePlan(const std::string& placement)
      : text("version = 1\n[[placements]]\n" + placement) {
    last = g.op("Neg", {g.op("Sigmoid", {g.op("Tanh", {g.op("Abs", {g.input({4})})})})});
    for (char name = 'a'; graph::Node & node : g.graph.nodes) node.name = std::string(1, name++);
    config.plan_file = folder.write("plan.toml", text);
  }

  Plan followed() {
    const Network network = g.finish({last});
    CHECK(error_against_reference(network, config) < 1e-5);
    return Runtime(config).load(network).plan();
  }
  std::set<std::string> lapsed() const {
    return placement::parse_plan("plan", text, g.graph).lapsed;
  }

  std::string text;
  GraphMaker g;
  graph::ValueId last = 0;
  TemporaryFolder folder;
  Config config = simulated({"cpu", kSynchronous, kQueued, kOwnMemory});
};

TEST_CASE("a renamed layer of a plan is reported, and goes beside a neighbour") {
  StalePlan stale("old = 'sim:0'\nb = 'sim:1'\nc = 'sim:2'\n");
  const Plan plan = stale.followed();
  CHECK(devices_of(plan) == Texts{kQueued, kQueued, kOwnMemory, kOwnMemory});
  CHECK(plan.layers[0].warnings == Texts{"the saved plan does not name it"});
  CHECK(plan.layers[1].warnings.empty());
  CHECK(stale.lapsed() == std::set<std::string>{"old"});
}

TEST_CASE("a plan applies to layers that have since been fused or split") {
  StalePlan stale(
      "'a/Reshape' = 'sim:0'\n'a/Transpose_2' = 'sim:0'\n'a/Mul/Mul' = 'sim:0'\n"
      "b = 'sim:1'\nd = 'sim:2'\nagrees = 'sim:2'\ndiffers = 'sim:0'\n");
  stale.g.graph.nodes[2].name = "b/Sigmoid";
  stale.g.graph.nodes[2].merged_names = {"b"};
  stale.g.graph.nodes[3].merged_names = {"agrees", "differs"};
  CHECK(devices_of(stale.followed()) == Texts{kSynchronous, kQueued, kQueued, kOwnMemory});
  CHECK(stale.lapsed() ==
        std::set<std::string>{"a/Mul/Mul", "a/Reshape", "a/Transpose_2", "differs"});
}

TEST_CASE("a layer that its planned device now declines is reported, and goes elsewhere") {
  StalePlan stale("a = 'sim:1'\nb = 'sim:1'\nc = 'sim:2'\nd = 'sim:2'\n");
  stale.config.plugins["sim"].options["refuse"] = "Sigmoid";
  const Plan plan = stale.followed();
  const std::string cpu =
      Runtime(on_devices({"cpu"})).plan(stale.g.finish({stale.last})).layers[0].device;
  CHECK(devices_of(plan) == Texts{kQueued, kQueued, cpu, kOwnMemory});
  CHECK_THAT(plan.layers[2].warnings.at(0), contains("sim:2 (the saved plan) refuses it"));
}

TEST_CASE("a gap in a further placement of a plan is reported too") {
  StalePlan stale(
      "a = 'sim:1'\nb = 'sim:1'\nc = 'sim:1'\nd = 'sim:1'\n"
      "[[placements]]\na = 'sim:2'\nb = 'sim:2'\nd = 'sim:2'\n");
  const Plan plan = stale.followed();
  CHECK(plan.replicas == std::vector<Texts>{Texts(4, kOwnMemory)});
  CHECK(plan.layers[2].warnings == Texts{"the saved plan does not name it"});
}

}  // namespace
}  // namespace tandem::test
