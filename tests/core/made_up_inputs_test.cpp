// The planner times a model on inputs of its own making, which the model may refuse.

#include "core/simulated.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

Tensor whole_numbers(const std::vector<std::int64_t>& numbers) {
  Tensor tensor(DataType::kInt64, {std::ssize(numbers)});
  std::ranges::copy(numbers, tensor.values<std::int64_t>().begin());
  return tensor;
}

Config measuring(const std::string& other, Goal goal) {
  Config config = simulated({"cpu", other, "reference"});
  config.goal = goal;
  config.cache_folder = "";
  config.fallback = true;
  return config;
}

TEST_CASE("a model that refuses made-up indices loads, and no device is blamed") {
  const std::string other = GENERATE(as<std::string>(), kOwnMemory, "opencl");
  SKIP_UNLESS(other == kOwnMemory || is_built(other), other + " is not built");
  GraphMaker g;
  const auto ids = g.graph.add_input("ids", DataType::kInt64, {2});
  const auto rows = g.op("Sub", {ids, g.constant(whole_numbers({100}))});
  const auto table = g.constant(float_tensor({3}, {5, 6, 7}));
  const Network network = g.finish({g.op("Neg", {g.op("Gather", {table, rows})})});

  const Model model =
      Runtime(measuring(other, GENERATE(Goal::kLatency, Goal::kThroughput))).load(network);
  CHECK(floats(model.run({whole_numbers({102, 100})})[0]) == std::vector<float>{-7, -5});
  CHECK(model.fallbacks().empty());
  CHECK_FALSE(model.plan().candidates[0].measured_ms);
  CHECK_THROWS_WITH(model.run({whole_numbers({0, 0})}), contains("out of range"));
}

TEST_CASE("a model that divides by an integer input is still measured") {
  GraphMaker g;
  const auto divisor = g.graph.add_input("divisor", DataType::kInt64, {1});
  const auto quotient = g.op("Div", {g.constant(whole_numbers({12})), divisor});
  const Network network = g.finish({quotient, g.op("Neg", {g.input({4})})});
  Config config = measuring(kOwnMemory, GENERATE(Goal::kLatency, Goal::kThroughput));
  config.pins = {{"Div*", kOwnMemory}};

  const Model model = Runtime(config).load(network);
  const Tensor data = random_tensor({4}, 1);
  CHECK(model.run({whole_numbers({4}), data})[0].values<std::int64_t>()[0] == 3);
  CHECK(model.fallbacks().empty());
  CHECK(model.plan().candidates[0].measured_ms);
  CHECK_THROWS_WITH(model.run({whole_numbers({0}), data}), contains("divided by zero"));
}

TEST_CASE("a device that is lost while it is measured still fails the load") {
  GraphMaker g;
  const Network network = g.finish({g.op("Neg", {g.input({4})})});
  Config config = measuring(kOwnMemory, Goal::kLatency);
  config.fallback = false;
  config.plugins["sim"].options["fail_once"] = "run";
  CHECK_THROWS_WITH(Runtime(config).load(network), contains("the planted failure"));
}

}  // namespace
}  // namespace tandem::test
