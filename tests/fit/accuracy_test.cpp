// Choosing each layer's precision under a limit on the error.

#include <thread>

#include "fit/metered.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

std::vector<std::string> chosen_precisions(const Plan& plan) {
  std::vector<std::string> chosen;
  for (const Plan::Accuracy::Option& option : plan.accuracy.value().options) {
    if (option.is_chosen) chosen.push_back(option.precision);
  }
  return chosen;
}

double worst_error(const Model& model, const Network& network, const Config& config) {
  double worst = 0;
  for (const std::vector<Tensor>& sample : config.samples) {
    const auto expected = run(network, on_devices({"reference"}), sample);
    worst = std::max(worst, relative_error(model.run(sample)[0], expected[0]));
  }
  return worst;
}

TEST_CASE("each layer gets the fastest precision that the limit on the error allows") {
  using Precisions = std::vector<std::string>;
  const auto [limit, expected] = GENERATE(std::pair(1e-6, Precisions(4, "f32")),
                                          std::pair(1e-3, Precisions{"f16", "f32", "f16", "f16"}),
                                          std::pair(0.5, Precisions(4, "int8")));
  Metered m;
  const Network network = products({"plain", "touchy", "plain", "plain"});
  m.config.devices = {kFast};
  m.config.max_error = limit;
  m.config.samples = {random_inputs(network, 1), random_inputs(network, 2)};
  const Runtime runtime(m.config);
  const Model model = runtime.load(network);
  CHECK(chosen_precisions(model.plan()) == expected);
  CHECK(chosen_precisions(runtime.plan(network)) == expected);

  const Plan::Accuracy& report = model.plan().accuracy.value();
  CHECK(report.error <= limit);
  CHECK(report.error == Approx(worst_error(model, network, m.config)).margin(1e-7));
  CHECK(report.float32_milliseconds == Approx(8));
  CHECK(report.milliseconds == Approx(after_requests(model, m.config.samples[0], 1)));
  // No device has bf16, so each layer has three options.
  REQUIRE(report.options.size() == 12);
  const Plan::Accuracy::Option& touchy = report.options[4];
  CHECK((touchy.layer == "touchy1" && touchy.precision == "f16"));
  CHECK(touchy.error == Approx(5e-2).epsilon(1e-3));
  CHECK(touchy.milliseconds == Approx(1));
}

TEST_CASE("the limit on the error holds when there is no time to try each layer") {
  Metered m;
  const Network network = products({"plain", "touchy", "plain", "plain"});
  m.config.planning_seconds = 0;
  m.config.max_error = 1e-2;
  m.config.samples = {random_inputs(network)};
  CHECK(worst_error(Runtime(m.config).load(network), network, m.config) <= 1e-2);
}

TEST_CASE("the precisions for a file are mixed, and cached with their report") {
  Metered m;
  const TemporaryFolder folder;
  GraphMaker g;
  graph::ValueId x = g.input({1, 48, 2, 2});
  for (int i = 0; i < 3; ++i) x = g.op("Relu", {g.conv(x, 48, 1, 1)});
  g.finish({x}).save(folder.path() / "model.onnx");
  // A file is recognised later only if it is older than the clock's tick.
  std::this_thread::sleep_for(std::chrono::milliseconds(25));
  const Network network = Network::load(folder.path() / "model.onnx");
  m.config.cache_folder = folder.path() / "cache";
  m.config.devices = {kFast};
  m.config.samples = {random_inputs(network)};
  m.config.max_error = 1;
  m.config.max_error = 0.9 * Runtime(m.config).plan(network).accuracy.value().error;

  const Plan first = Runtime(m.config).plan(network);
  const std::vector<std::string> chosen = chosen_precisions(first);
  CHECK(std::ranges::count(chosen, "int8") > 0);
  CHECK(std::ranges::count(chosen, "f16") > 0);
  m.fast.operations = 0;
  const Model second = Runtime(m.config).load(network);
  CHECK(m.fast.operations == 0);
  CHECK(chosen_precisions(second.plan()) == chosen);
  CHECK(worst_error(second, network, m.config) == Approx(first.accuracy->error).epsilon(1e-3));
}

TEST_CASE("settings that leave the accuracy unclear are errors") {
  const Network network = products(1);
  Config config = on_devices({"reference"});
  config.max_error = 1e-2;
  CHECK_THROWS_WITH(Runtime(config), contains("at least one sample"));
  config.samples = {random_inputs(network), {float_tensor({1}, {1})}};
  CHECK_THROWS_WITH(Runtime(config).load(network), contains("sample 2") && contains("must be"));
  config.precision = Precision::kFloat16;
  CHECK_THROWS_WITH(Runtime(config), contains("no other may be set"));
  config.max_error = 0;
  CHECK_THROWS_WITH(Runtime(config), contains("without max_error"));
}

}  // namespace
}  // namespace tandem::test
