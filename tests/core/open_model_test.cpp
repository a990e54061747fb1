// Loading models with open dimensions, and those that have no graph until a request brings a value.

#include "core/simulated.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// The layer "first" becomes two steps.
Network open_network(bool decides_a_shape = false) {
  graph::Source source{.inputs = {{"x", DataType::kFloat32, {1, graph::kOpen}}},
                       .outputs = {{"y", DataType::kFloat32, {1, graph::kOpen}}},
                       .decides_a_shape = {decides_a_shape},
                       .layer_names = {"first", "second"}};
  source.build = [](const std::vector<graph::GivenInput>& given) {
    GraphMaker g;
    const auto x = g.graph.add_input("x", DataType::kFloat32, given[0].dims());
    g.graph.add_output("y", g.op("Neg", {g.op("Tanh", {g.op("Abs", {x})})}));
    g.graph.nodes[0].name = "first";
    g.graph.nodes[1].name = "first/Tanh";
    g.graph.nodes[1].merged_names = {"first"};
    g.graph.nodes[2].name = "second";
    return g.graph;
  };
  return Internals::network(source, {});
}

TEST_CASE("loading an open model reports wrong settings") {
  const Network network = open_network(GENERATE(false, true));
  const TemporaryFolder folder;
  const auto load_with = [&](const auto& change) {
    Config config = on_devices({"cpu"});
    change(config);
    Runtime(config).load(network);
  };
  const auto pin = [&](const Pin& wrong) { load_with([&](Config& c) { c.pins = {wrong}; }); };
  const auto plan = [&](const std::string& placement) {
    const auto file = folder.write("plan.toml", "version = 1\n[[placements]]\n" + placement);
    load_with([&](Config& c) { c.plan_file = file; });
  };
  CHECK_THROWS_WITH(pin({"third*", "cpu"}), contains("pin 'third*=cpu' matches no layer"));
  CHECK_THROWS_WITH(pin({"third/Tanh", "cpu"}), contains("matches no layer"));
  CHECK_THROWS_WITH(pin({"first", "npu"}), contains("'npu' has no plugin"));
  CHECK_THROWS_WITH(pin({"first", "reference"}), contains("not among those listed"));
  CHECK_THROWS_WITH(load_with([](Config& c) { c.layer_precisions = {{"third"}}; }),
                    contains("the precision for 'third' matches no layer"));
  CHECK_THROWS_WITH(load_with([&](Config& c) { c.plan_file = folder / "absent.toml"; }),
                    contains("absent.toml"));
  CHECK_THROWS_WITH(plan("first = "), contains("plan.toml"));
  CHECK_THROWS_WITH(plan("third = 'cpu'"), contains("for another model"));
  CHECK_THROWS_WITH(plan("first = 'npu'"), contains("'npu' has no plugin"));
  CHECK_THROWS_WITH(plan("first = 'reference'"), contains("not among those listed"));
}

TEST_CASE("a pin on an open model may name a step, but not one that it lacks") {
  const Network network = open_network(GENERATE(false, true));
  const Model model =
      Runtime(on_devices({"cpu"}, {{GENERATE(as<std::string>(), "*Tanh", "first/Tanh"), "cpu"}}))
          .load(network);
  CHECK(floats(model.run({float_tensor({1, 1}, {-100})})[0])[0] == Approx(-1));
  CHECK_THROWS_WITH(Runtime(on_devices({"cpu"}, {{"*Conv*", "cpu"}})).load(open_network()),
                    contains("matches no layer"));
}

TEST_CASE("an open model keeps the plan that it was loaded with") {
  const TemporaryFolder folder;
  Config config = simulated({"cpu", kOwnMemory});
  config.plan_file =
      folder.write("plan.toml", "version = 1\n[[placements]]\nfirst = 'cpu'\nsecond = 'sim:2'");
  const Model model = Runtime(config).load(open_network(GENERATE(false, true)));
  std::filesystem::remove(*config.plan_file);
  model.run({random_tensor({1, 3}, 1)});
  CHECK(model.bytes_copied() == 24);
}

TEST_CASE("loading an open model compiles it") {
  const Config config = simulated({kOwnMemory}, {}, {{"fail_once", "compile"}});
  CHECK_THROWS_WITH(Runtime(config).load(open_network()), contains("the planted failure"));
}

TEST_CASE("a model that only a run can build is placed without measuring") {
  const TemporaryFolder folder;
  Config config = simulated({kSynchronous, kOwnMemory}, {}, {{"journal", folder / "journal"}});
  config.goal = Goal::kLatency;
  config.cache_folder = "";
  const Model model = Runtime(config).load(open_network(true));
  CHECK_THROWS_WITH(model.plan(), contains("decides a shape"));
  model.run({random_tensor({1, 3}, 1)});
  CHECK(std::ranges::count(read_text(folder / "journal"), 'x') == 1);
  CHECK(model.plan().candidates.size() > 1);
}

TEST_CASE("a stop ends the compilation for a new shape, and leaves the model usable") {
  Config config = simulated({kOwnMemory}, {}, {{"fail_once", "compile"}});
  const Model model = Runtime(config).load(open_network(true));
  const std::vector inputs{random_tensor({1, 3}, 1)};
  std::stop_source stop;
  stop.request_stop();
  CHECK_THROWS_AS(model.run(inputs, stop.get_token()), Cancelled);
  auto future = model.submit(inputs, stop.get_token());
  CHECK_THROWS_AS(future.get(), Cancelled);
  // So neither of those compiled anything.
  CHECK_THROWS_WITH(model.run(inputs), contains("the planted failure"));
  CHECK(model.run(inputs)[0].shape() == Shape{1, 3});
}

}  // namespace
}  // namespace tandem::test
