// Profiling, verifying and quantising, as a program calls them.
#include <tandem/profile.hpp>
#include <tandem/quantize.hpp>
#include <tandem/verify.hpp>

#include "support/catch.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

Network two_convolutions() {
  GraphMaker maker;
  const graph::ValueId first = maker.conv(maker.input({1, 3, 6, 6}), 4, 3, 3);
  return maker.finish({maker.conv(maker.op("Relu", {first}), 2, 1, 1)});
}

TEST_CASE("a profile has every layer once") {
  const Network network = two_convolutions();
  const Model model = Runtime(on_devices({"cpu"})).load(network);
  std::vector<std::string> layers;
  for (const StepProfile& step : profile(model, random_inputs(network)))
    layers.insert(layers.end(), step.layers.begin(), step.layers.end());
  CHECK(layers == std::vector<std::string>{"Conv_0", "Relu_1", "Conv_2"});
  CHECK(model.plan().layers[2].after == std::vector<std::size_t>{1});
}

TEST_CASE("a verdict follows the tolerance") {
  const Network network = two_convolutions();
  const Verdict usual = verify(network, on_devices({"cpu"}), random_inputs(network));
  CHECK(usual.layers.size() == 3);
  CHECK(usual.tolerance == 1e-4);
  CHECK(!usual.first_difference);
  // The reference sums in double precision.
  const Verdict exact = verify(network, on_devices({"cpu"}), random_inputs(network), 0);
  REQUIRE(exact.first_difference);
  CHECK(exact.first_difference->name == "Conv_0");
  CHECK_THROWS_WITH(verify(network, {}, {}), contains("has 1 input(s), but 0"));
  CHECK_THROWS_WITH(verify(network, {}, {random_tensor({2}, 1)}), contains("cannot be 2"));
}

TEST_CASE("a quantised network stays near the float one") {
  const Network network = two_convolutions();
  const Config config = on_devices({"cpu"});
  Quantizer quantizer(Runtime(config), network);
  CHECK_THROWS_WITH(quantizer.network(), contains("at least one sample"));
  const std::vector<Tensor> inputs = random_inputs(network);
  quantizer.observe(inputs);
  CHECK_THROWS_WITH(quantizer.network(DataType::kInt16), contains("uint8 or int8"));

  const std::vector<TensorError> errors =
      quantization_errors(quantizer.network(), network, config, inputs);
  REQUIRE(errors.size() == 3);
  for (const auto& [name, error] : errors) {
    CHECK(error > 0);
    CHECK(error < 0.03);
  }
}

TEST_CASE("a load obeys its stop token") {
  std::stop_source stop;
  stop.request_stop();
  CHECK_THROWS_AS(Runtime(on_devices({"cpu"})).load(two_convolutions(), stop.get_token()),
                  Cancelled);
}

}  // namespace
}  // namespace tandem::test
