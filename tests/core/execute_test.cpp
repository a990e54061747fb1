#include <sched.h>

#include <future>

#include "core/simulated.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Names = std::vector<std::string>;

/// Abs, then Tanh and Neg side by side, then their sum.
GraphMaker diamond() {
  GraphMaker g;
  const auto fork = g.op("Abs", {g.input({1, 4, 3, 3})});
  g.graph.add_output("sum", g.op("Add", {g.op("Tanh", {fork}), g.op("Neg", {fork})}));
  return g;
}

int usable_cores() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  return CPU_COUNT(&cores);
}

TEST_CASE("two partitions that wait for each other are in flight together") {
  // A queued device takes no thread of the pool, so one thread is enough for those.
  const auto [first, second, threads] = GENERATE(table<const char*, const char*, int>(
      {{kOwnMemory, kOtherOwnMemory, 1}, {kShared, kQueued, 1}, {kSynchronous, kOwnMemory, 2}}));
  CAPTURE(first, second);
  if (threads > usable_cores()) return;
  GraphMaker g = diamond();
  g.graph.nodes[1].name = "meet a";
  g.graph.nodes[2].name = "meet b";
  Config config = simulated({"reference", first, second}, {{"meet a", first}, {"meet b", second}});
  config.threads = threads;
  CHECK(error_against_reference(g.finish({}), config) == 0);
}

TEST_CASE("a transfer is in flight together with a partition") {
  GraphMaker g = diamond();
  g.graph.nodes[2].name = "meet";
  Config config = simulated({"reference", kOwnMemory, kQueued},
                            {{"Tanh_1", kOwnMemory}, {"meet", kQueued}}, {{"meet_writes", "true"}});
  config.threads = 1;
  CHECK(error_against_reference(g.finish({}), config) == 0);
}

TEST_CASE("shared memory is mapped, and copied only where the device declines an address") {
  GraphMaker g;
  auto x = g.input({8});
  for (const char* op : {"Tanh", "Neg", "Tanh", "Neg", "Tanh"}) x = g.op(op, {x});
  const Network network = g.finish({x});
  const bool imports = GENERATE(true, false);
  const Config config = simulated({"reference", kShared}, {{"Tanh*", kShared}},
                                  {{"imports", imports ? "true" : "false"}});
  const Model model = Runtime(config).load(network);
  for (std::uint32_t seed = 0; seed < 3; ++seed) {
    const auto inputs = random_inputs(network, seed);
    CHECK(floats(model.run(inputs)[0]) ==
          floats(run(network, on_devices({"reference"}), inputs)[0]));
  }
  CHECK(model.bytes_copied() == (imports ? 0 : sizeof(float) * 8 * 2 * 3));
}

TEST_CASE("a device's failure names it, and the next request works") {
  const std::string place = GENERATE("run", "queue");
  const std::string pinned = GENERATE("*", "Tanh_1");
  const Network network = diamond().finish({});
  const Model model =
      Runtime(simulated({"reference", kOwnMemory}, {{pinned, kOwnMemory}}, {{"fail_once", place}}))
          .load(network);
  const auto inputs = random_inputs(network);
  CHECK_THROWS_WITH(model.run(inputs), contains("sim:2: cannot ") && contains("planted failure"));
  CHECK(floats(model.run(inputs)[0]) == floats(run(network, on_devices({"reference"}), inputs)[0]));
}

TEST_CASE("a failure to compile is an error, not a move to another device") {
  const Runtime runtime(simulated({kOwnMemory, "reference"}, {}, {{"fail_once", "compile"}}));
  CHECK_THROWS_WITH(runtime.load(diamond().finish({})),
                    "sim:2: cannot compile: the planted failure");
}

TEST_CASE("an output may be an input, a constant, or given twice") {
  GraphMaker g;
  const auto x = g.input({2});
  g.input({3});
  const auto y = g.op("Neg", {x});
  const Network network = g.finish({y, x, g.constant(float_tensor({1}, {7})), y});
  const std::string device = GENERATE(as<std::string>{}, "reference", kOwnMemory, kShared);
  const auto outputs =
      run(network, simulated({device}), {float_tensor({2}, {1, 2}), random_tensor({3}, 1)});
  CHECK(floats(outputs[0]) == std::vector<float>{-1, -2});
  CHECK(floats(outputs[1]) == std::vector<float>{1, 2});
  CHECK(floats(outputs[2]) == std::vector<float>{7});
  CHECK(floats(outputs[3]) == std::vector<float>{-1, -2});
}

TEST_CASE("the caller's own memory is used, and wrong tensors are refused") {
  GraphMaker g;
  const Model model = Runtime(on_devices({"cpu"})).load(g.finish({g.op("Neg", {g.input({2})})}));
  std::vector<float> memory{1, 2, 0, 0, 9};
  const auto view = [&](std::size_t first) {
    return std::vector{Tensor(DataType::kFloat32, {2},
                              std::as_writable_bytes(std::span(memory).subspan(first, 2)))};
  };
  auto outputs = view(2);
  model.run(view(0), outputs);
  CHECK(memory == std::vector<float>{1, 2, -1, -2, 9});

  CHECK_THROWS_WITH(model.run(view(1), outputs), contains("shares memory"));
  CHECK_THROWS_WITH(model.run({}), "the model has 1 input(s), but 0 were given");
  CHECK_THROWS_WITH(model.run({Tensor(DataType::kFloat64, {1, 2})}),
                    "input 'input_0' must be float32 2, but is float64 1x2");
}

TEST_CASE("a profile covers every layer and gives the run's result") {
  const Network network = diamond().finish({});
  const Model model =
      Runtime(simulated({"reference", kOwnMemory}, {{"Tanh_1", kOwnMemory}})).load(network);
  const auto inputs = random_inputs(network);
  auto outputs = model.create_outputs();
  Names layers;
  for (const StepProfile& step : Internals::profile(model, inputs, outputs)) {
    layers.insert(layers.end(), step.layers.begin(), step.layers.end());
  }
  CHECK(layers == Names{"Abs_0", "Tanh_1", "Neg_2", "Add_3"});
  CHECK(floats(outputs[0]) == floats(model.run(inputs)[0]));
}

TEST_CASE("eight threads load and run at once, on their own models and on a common one") {
  GraphMaker g;
  const auto fork = g.conv(g.input({1, 8, 12, 12}), 16, 3, 3);
  const Network network = g.finish({g.op("Add", {g.op("Tanh", {fork}), g.conv(fork, 16, 1, 1)})});
  Config config = simulated({"cpu", kShared}, {{"Tanh*", kShared}});
  config.threads = GENERATE(1, 0);
  const Runtime runtime(config);
  const Model common = runtime.load(network);

  const auto work = [&](std::uint32_t seed) {
    const Model own = seed % 2 == 0 ? runtime.load(network) : Runtime(config).load(network);
    double worst = 0;
    for (std::uint32_t round = 0; round < 5; ++round) {
      const auto inputs = random_inputs(network, seed * 10 + round);
      const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
      worst = std::max({worst, relative_error(own.run(inputs)[0], expected),
                        relative_error(common.run(inputs)[0], expected)});
    }
    return worst;
  };
  std::vector<std::future<double>> workers(8);
  for (std::uint32_t i = 0; i < workers.size(); ++i)
    workers[i] = std::async(std::launch::async, work, i);
  for (auto& worker : workers) CHECK(worker.get() < 1e-4);
}

}  // namespace
}  // namespace tandem::test
