// Layers that some devices take whole, and others in parts.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/simulated.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// The layers RMSNormalization_0 and Attention_1, whose three results are the outputs.
Network attending_network() {
  GraphMaker g;
  const auto queries = g.op("RMSNormalization", {g.input({1, 4, 3, 8}), g.random_constant({8})});
  const Shape added{1, 2, 3, 8};
  const Shape past{1, 2, 2, 8};
  g.op("Attention",
       {queries, g.input(added), g.input(added), g.input({3, 5}), g.input(past), g.input(past)},
       {{"scale", 0.5F}, {"is_causal", 1}});
  return g.finish(g.graph.nodes.back().outputs);
}

std::size_t count_layers(const Plan& plan, const std::string& op) {
  return std::ranges::count(plan.layers, op, &Plan::Layer::op);
}

const Plan::Layer& layer_named(const Plan& plan, const std::string& name) {
  const auto found = std::ranges::find(plan.layers, name, &Plan::Layer::name);
  REQUIRE(found != plan.layers.end());
  return *found;
}

TEST_CASE("attention weighs the values that a query sees, and gives zeros if it sees none") {
  const std::string device = GENERATE("reference", "cpu");
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  GraphMaker g;
  const auto y = g.op("Attention",
                      {g.input({1, 1, 3, 1}), g.constant(float_tensor({1, 1, 3, 1}, {0, 1, 50})),
                       g.constant(float_tensor({1, 1, 3, 1}, {4, 8, 100})), g.input({3, 3})},
                      {{"scale", std::log(3.F)}, {"is_causal", 1}});
  const auto result = run(g.finish({y}), on_devices({device}),
                          {float_tensor({1, 1, 3, 1}, {1, 1, 1}),
                           float_tensor({3, 3}, {kHidden, 0, 0, 0, 0, 0, 0, kHidden, kHidden})});
  CHECK(floats(result[0])[0] == 0);
  CHECK(floats(result[0])[1] == Approx(7));
  CHECK(floats(result[0])[2] == Approx(4));
}

TEST_CASE("a layer that only the reference takes whole is decomposed before it is placed") {
  const Network network = attending_network();
  CHECK(Runtime(on_devices({"reference"})).plan(network).layers.size() == 2);
  const Config config =
      simulated({kOwnMemory, "reference"}, {}, {{"refuse", "Attention RMSNormalization"}});
  const Plan plan = Runtime(config).plan(network);
  CHECK(count_layers(plan, "Attention") == 0);
  CHECK(layer_named(plan, "Attention_1/Softmax").op == "Softmax");
  for (const Plan::Layer& layer : plan.layers) CHECK(layer.device != "reference:0");
  CHECK(error_against_reference(network, config) < 1e-5);
}

TEST_CASE("a device that declines one part of a layer still runs the others") {
  Config config = simulated({kOwnMemory, "reference"}, {}, {{"refuse", "Attention Softmax"}});
  const Plan plan = Runtime(config).plan(attending_network());
  for (const Plan::Layer& layer : plan.layers)
    CHECK((layer.device == "reference:0") == (layer.op == "Softmax"));
  CHECK(count_layers(plan, "RMSNormalization") == 1);
  CHECK(error_against_reference(attending_network(), config) < 1e-5);
}

TEST_CASE("a layer that one device takes whole runs in parts on another") {
  const Network network = attending_network();
  Config config =
      simulated({"cpu", kOwnMemory}, {{"Attention_1", kOwnMemory}}, {{"refuse", "Attention"}});
  const Plan plan = Runtime(config).plan(network);
  REQUIRE(plan.layers.size() == 2);
  CHECK(plan.layers[0].device != kOwnMemory);
  CHECK(plan.layers[1].device == kOwnMemory);
  CHECK(error_against_reference(network, config) < 1e-5);

  // Planning times the parts, and reports them as the layer's cost.
  config.goal = Goal::kLatency;
  config.planning_seconds = 0.05;
  config.pins.clear();
  const Plan planned = Runtime(config).plan(network);
  REQUIRE(planned.layers[1].offers.size() == 2);
  for (const Plan::Offer& offer : planned.layers[1].offers) CHECK(offer.refusal.empty());
}

TEST_CASE("a pin on a part of a layer decomposes it") {
  const Config config = simulated({kOwnMemory, "cpu"}, {{"Attention_1/Softmax", "cpu"}});
  const Plan plan = Runtime(config).plan(attending_network());
  for (const Plan::Layer& layer : plan.layers)
    CHECK((layer.device != kOwnMemory) == (layer.op == "Softmax"));
  CHECK(count_layers(plan, "RMSNormalization") == 1);
}

TEST_CASE("a plugin of ABI 1.0 runs the parts of a whole operator that it knows") {
  const auto file = build_path("test-plugins/released_cpp.so");
  SKIP_UNLESS(std::filesystem::exists(file), "the released plugin is not built");
  Config config = on_devices({"released-cpp", "reference"});
  config.plugin_files = {file};
  const Plan plan = Runtime(config).plan(attending_network());
  CHECK(count_layers(plan, "Attention") == 0);
  CHECK(std::ranges::count(devices_of(plan), "released-cpp:0") > 0);
  CHECK(error_against_reference(attending_network(), config) < 1e-5);
}

TEST_CASE("attention refuses operands that do not fit") {
  GraphMaker g;
  const auto q = g.input({1, 4, 3, 8});
  const auto refusal = [&](const std::vector<graph::ValueId>& inputs) {
    return g.op("Attention", inputs, {{"scale", 1.F}});
  };
  const auto three_heads = g.input({1, 3, 3, 8});
  CHECK_THROWS_WITH(refusal({q, three_heads, three_heads}), contains("do not fit the queries"));
  CHECK_THROWS_WITH(refusal({q, q, g.input({1, 4, 2, 8})}), contains("do not fit the keys"));
  CHECK_THROWS_WITH(refusal({q, q, q, g.input({3, 2})}), contains("does not broadcast"));
  CHECK_THROWS_WITH(refusal({q, q, q, g.input({1}), q}), contains("no past values"));
  CHECK_THROWS_WITH(refusal({q, q, q, g.input({1}), q, three_heads}), contains("the past"));
}

}  // namespace
}  // namespace tandem::test
