// Moving work between devices when their speeds change.

#include <array>
#include <future>
#include <random>
#include <tandem/context.hpp>

#include "fit/metered.hpp"
#include "placement/speed_watch.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

TEST_CASE("work leaves a device that slows down, and returns when it recovers") {
  Metered m;
  const Network network = products(6);
  const auto inputs = random_inputs(network);
  const Model model = Runtime(m.config).load(network);
  const Plan* const plan = &model.plan();
  CHECK(after_requests(model, inputs, 10) == Approx(12));
  m.fast.slowdown = 2;
  CHECK(after_requests(model, inputs, 5) == Approx(24));
  CHECK(after_requests(model, inputs, 10) == Approx(18));

  // The first plan is tried now and then, at little cost, and is not compiled again.
  const int compilations = m.fast.compilations + m.slow.compilations;
  CHECK(time_ns([&] { after_requests(model, inputs, 200); }) / 200 < 1.02 * 18e6);
  m.fast.slowdown = 1;
  CHECK(after_requests(model, inputs, 250) == Approx(12));
  CHECK(m.fast.compilations + m.slow.compilations == compilations);
  CHECK(&model.plan() == plan);
}

TEST_CASE("the shares of layers follow the devices' speeds") {
  Metered m;
  meters().whole_work = kLayerWork * 12;
  m.slow.ns_an_operation = m.fast.ns_an_operation = 0.5e6 / kLayerWork;
  const Network network = products(4, 12);
  const auto inputs = random_inputs(network);
  const Model model = Runtime(m.config).load(network);
  REQUIRE(model.plan().layers[1].sharing.shares.size() == 2);
  const auto share_of_fast = [&] {
    m.fast.operations = m.slow.operations = 0;
    model.run(inputs);
    return static_cast<double>(m.fast.operations) /
           static_cast<double>(m.fast.operations + m.slow.operations);
  };
  after_requests(model, inputs, 10);
  CHECK(share_of_fast() == Approx(0.5).margin(0.05));
  m.fast.slowdown = 3;
  after_requests(model, inputs, 20);
  CHECK(share_of_fast() == Approx(0.25).margin(0.05));
  m.fast.slowdown = 1;
  after_requests(model, inputs, 30);
  CHECK(share_of_fast() == Approx(0.5).margin(0.05));
}

TEST_CASE("nothing moves if it is turned off, or if the user chose the devices") {
  Metered m;
  const Network network = products(6);
  const TemporaryFolder folder;
  SECTION("off") { m.config.adapt = false; }
  SECTION("listed") { m.config.goal = Goal::kListed; }
  SECTION("pinned") { m.config.pins = {{"*", kFast}}; }
  SECTION("saved") {
    Runtime(m.config).plan(network).save(folder.path() / "plan.toml");
    m.config.plan_file = folder.path() / "plan.toml";
  }
  const Model model = Runtime(m.config).load(network);
  after_requests(model, random_inputs(network), 10);
  m.fast.slowdown = 4;
  CHECK(after_requests(model, random_inputs(network), 40) == Approx(48));
}

TEST_CASE("a move that real requests do not gain by is undone") {
  Metered m;
  const Network network = products(6);
  const Model model = Runtime(m.config).load(network);
  after_requests(model, random_inputs(network), 10);
  m.fast.slowdown = m.slow.slowdown = 2;
  m.slow.operations = 0;
  CHECK(after_requests(model, random_inputs(network), 60) == Approx(24));
  CHECK(m.slow.operations > 0);
  CHECK(m.slow.operations <= 3 * 6 * kLayerWork);
}

TEST_CASE("a move that cannot be compiled changes nothing") {
  Metered m;
  const Network network = products(6);
  const Model model = Runtime(m.config).load(network);
  after_requests(model, random_inputs(network), 10);
  m.slow.capacity = 0;
  m.fast.slowdown = 2;
  CHECK(after_requests(model, random_inputs(network), 20) == Approx(24));
}

TEST_CASE("a device that fails after work has moved there costs no request") {
  Metered m;
  const Network network = products(6);
  const Model model = Runtime(m.config).load(network);
  after_requests(model, random_inputs(network), 10);
  m.fast.slowdown = 2;
  CHECK(after_requests(model, random_inputs(network), 20) == Approx(18));
  m.slow.is_lost = true;
  CHECK(after_requests(model, random_inputs(network), 20) == Approx(24));
}

TEST_CASE("requests go on while a move is compiled") {
  Metered m;
  const Network network = products(6);
  const auto inputs = random_inputs(network);
  const Model model = Runtime(m.config).load(network);
  after_requests(model, inputs, 10);
  const int compilations = m.slow.compilations;
  meters().holds_compiling = true;
  m.fast.slowdown = 2;
  while (m.slow.compilations == compilations) model.run(inputs);
  CHECK(time_ns([&] { model.run(inputs); }) == Approx(24e6));
  meters().holds_compiling = false;
  CHECK(after_requests(model, inputs, 2) == Approx(18));
}

TEST_CASE("a noisy machine causes few moves") {
  Metered m;
  const Network network = products(6);
  const auto inputs = random_inputs(network);
  const Model model = Runtime(m.config).load(network);
  after_requests(model, inputs, 10);
  const int compilations = m.fast.compilations + m.slow.compilations;
  std::minstd_rand random(1);
  for (int i = 0; i < 300; ++i) {
    m.fast.slowdown = random() % 5 == 0 ? 4 : 0.85 + static_cast<double>(random() % 30) / 100;
    after_requests(model, inputs, 1);
  }
  CHECK(m.fast.compilations + m.slow.compilations == compilations);
  for (int i = 0; i < 60; ++i) {
    m.fast.slowdown = i % 2 == 0 ? 3 : 1;
    after_requests(model, inputs, 12);
  }
  CHECK(m.fast.compilations + m.slow.compilations <= compilations + 2);
}

TEST_CASE("a change of shape or of the requests in flight is no change of speed") {
  placement::SpeedWatch watch({"a"}, {});
  const auto has_changed_after = [&](std::int64_t length, unsigned in_flight, double ms) {
    const std::uint64_t kind = placement::kind_of_request(std::array{length}, in_flight);
    return watch.record(kind, {ms * 1e6, ms * 1e6}) && watch.take_change(7);
  };
  bool has_changed = false;
  for (std::int64_t length = 10; length < 1000; ++length)
    has_changed |= has_changed_after(length, 1, static_cast<double>(length));
  for (int i = 0; i < 30; ++i) has_changed |= has_changed_after(999, 3, 2997);
  CHECK_FALSE(has_changed);
  for (int i = 0; i < 7; ++i) has_changed |= has_changed_after(500 + 70 * i, 1, 1000 + 140 * i);
  CHECK(has_changed);
  CHECK(watch.slowdowns().at("a") == Approx(2).margin(0.15));
}

/// y = (x + state) W W W, where the state is the last y. It has any number of rows.
Network recurrent_products() {
  const auto weights = graph::Constant(random_tensor({kWidth, kWidth}, 3, -0.2F, 0.2F));
  graph::Source source;
  source.inputs = {{"x", DataType::kFloat32, {graph::kOpen, kWidth}},
                   {"state", DataType::kFloat32, {1, kWidth}}};
  source.outputs = {{"y", DataType::kFloat32, {graph::kOpen, kWidth}},
                    {"state_after", DataType::kFloat32, {1, kWidth}}};
  source.decides_a_shape = {false, false};
  source.build = [weights](const std::vector<graph::GivenInput>& given) {
    GraphMaker g;
    graph::ValueId x = g.graph.add_input("x", DataType::kFloat32, given[0].dims());
    const graph::ValueId state = g.graph.add_input("state", DataType::kFloat32, given[1].dims());
    const graph::ValueId w = g.graph.add_constant("w", weights);
    x = g.op("Add", {x, state});
    for (int i = 0; i < 3; ++i) x = g.op("MatMul", {x, w});
    g.graph.add_output("y", x);
    g.graph.add_output("state_after", g.op("Cos", {state}));
    return g.graph;
  };
  return Internals::network(std::move(source), {});
}

TEST_CASE("results stay right while threads, contexts and shapes meet moves") {
  Metered m;
  const Network network = recurrent_products();
  const Model model = Runtime(m.config).load(network);
  const Model reference = Runtime(on_devices({"reference"})).load(network);
  const int compilations = m.slow.compilations;
  const auto stream = [&](std::uint32_t seed, int count) {
    const ContextOptions options{.pairs = {{{"state", "state_after"}}}};
    Context context(model, options);
    Context expected(reference, options);
    double worst = 0;
    for (int i = 0; i < count; ++i) {
      const std::vector inputs{random_tensor({2 + i % 2, kWidth}, seed + i)};
      worst = std::max(worst, relative_error(context.run(inputs)[0], expected.run(inputs)[0]));
    }
    return worst;
  };
  CHECK(stream(0, 16) < 1e-5);
  m.fast.slowdown = 8;
  meters().holds_compiling = true;
  CHECK(stream(0, 10) < 1e-5);
  meters().holds_compiling = false;
  meters().holds_compiling.notify_all();
  std::vector<std::future<double>> others(3);
  for (std::uint32_t seed = 0; auto& other : others)
    other = std::async(std::launch::async, stream, seed += 100, 60);
  for (auto& other : others) CHECK(other.get() < 1e-5);
  wait_for_background_jobs();
  CHECK(m.slow.compilations > compilations);
}

}  // namespace
}  // namespace tandem::test
