// Branches, names, hints, accessors and errors.
#include <algorithm>
#include <atomic>
#include <numeric>
#include <tandem/npy.hpp>
#include <tandem/stream.hpp>

#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

using namespace tandem;
using namespace tandem::layers;
using namespace tandem::test;
using Floats = std::vector<float>;

namespace {

Convolution conv(const std::string& name, int kernel = 3, int stride = 1) {
  return {.name = name,
          .channels = 8,
          .kernel = square(kernel),
          .stride = square(stride),
          .padding = half_of(square(kernel)),
          .weights = Accessor::random(1)};
}

Floats values_of(const Accessor& accessor, const Shape& shape) {
  Stream net;
  net << Constant{"c", shape, accessor} << Output{"y"};
  return floats(run(net.network(), on_devices({"reference"}), {})[0]);
}

Plan::Layer planned(const Plan& plan, const std::string& name) {
  const auto layer = std::ranges::find(plan.layers, name, &Plan::Layer::name);
  REQUIRE(layer != plan.layers.end());
  return *layer;
}

}  // namespace

TEST_CASE("sub-streams branch and join, with several inputs and outputs") {
  Stream net;
  net << Input{"a", {1, 2}};
  const Stream b = net.branch() << Input{"b", {1, 2}};
  const Stream ten = net.branch() << Constant{"ten", {1}, Accessor::constant(10)};
  net << Activation{"relu"} << Output{"rectified"}
      << Concat{"joined",
                {net.branch() << Elementwise{"sub", Operation::kSubtract, net, b},
                 net.branch() << Elementwise{"mul", Operation::kMultiply, net, ten},
                 net.branch() << Elementwise{"add", Operation::kAdd, b, b}, net}}
      << Output{"all"};
  CHECK(net.shape() == Shape{1, 8});

  const auto outputs = run(net.network(), on_devices({"reference"}),
                           {float_tensor({1, 2}, {-1, 2}), float_tensor({1, 2}, {5, 7})});
  CHECK(floats(outputs.at(0)) == Floats{0, 2});
  CHECK(floats(outputs.at(1)) == Floats{-5, -5, 0, 20, 10, 14, 0, 2});
}

TEST_CASE("the builder works without a stream, and a network does not change afterwards") {
  Builder builder;
  const auto x = builder.input({"x", {1, 3, 8, 8}});
  const auto y = builder.add(x, conv("conv", 3, 2));
  CHECK(y.shape() == Shape{1, 8, 4, 4});
  builder.output(y, {"y"});
  const Network first = builder.network();
  builder.output(builder.add(builder.add(y, conv("conv")), Activation{}), {"z"});

  CHECK(first.outputs().size() == 1);
  const Network second = builder.network();
  std::vector<std::string> names;
  for (const auto& node : Internals::graph(second).nodes) names.push_back(node.name);
  CHECK(names == std::vector<std::string>{"conv", "conv_2", "layer_2"});
}

TEST_CASE("a device hint holds until the next, stays inside its branch, and yields to a pin") {
  Stream net;
  net << Input{"x", {1, 8, 8, 8}} << conv("first") << Device{"reference"} << conv("hinted")
      << Concat{"join",
                {net.branch() << conv("inherits"), net.branch() << Device{"cpu"} << conv("own")}}
      << conv("pinned") << Device{} << conv("last") << Output{"y"};
  const Config config = on_devices({"cpu", "reference"}, {{"pinned", "cpu"}});
  const Plan plan = Runtime(config).plan(net.network());
  for (const char* name : {"hinted", "inherits", "join"})
    CHECK_THAT(planned(plan, name).device, contains("reference"));
  for (const char* name : {"first", "own", "pinned", "last"})
    CHECK_THAT(planned(plan, name).device, !contains("reference"));
  CHECK(error_against_reference(net.network(), config) < 1e-4);
}

TEST_CASE("a method hint reaches the plugin, and one that cannot apply is reported") {
  Convolution dilated = conv("dilated");
  dilated.dilation = square(2);
  Stream net;
  net << Input{"x", {1, 8, 12, 12}} << Method::kGemm << conv("gemm") << Method::kWinograd << dilated
      << Method::kDefault << conv("free") << Output{"y"};
  const Plan plan = Runtime(on_devices({"cpu"})).plan(net.network());
  CHECK(planned(plan, "gemm").warnings.empty());
  CHECK_THAT(planned(plan, "dilated").warnings.at(0), contains("winograd"));
  CHECK(planned(plan, "free").warnings.empty());
  CHECK(error_against_reference(net.network(), on_devices({"cpu"})) < 1e-4);
}

TEST_CASE("random weights are seeded, within bounds and scaled by their fan-in") {
  const Floats values = values_of(Accessor::uniform(2, 3, 7), {1001});
  CHECK(values == values_of(Accessor::uniform(2, 3, 7), {1001}));
  CHECK(values != values_of(Accessor::uniform(2, 3, 8), {1001}));
  CHECK(std::ranges::min(values) == Approx(2.005).margin(0.005));
  CHECK(std::ranges::max(values) == Approx(2.995).margin(0.005));

  const Floats kernel = values_of(Accessor::random(1, 3), {100, 10, 5, 5});
  const double variance =
      std::inner_product(kernel.begin(), kernel.end(), kernel.begin(), 0.0) / 25000;
  CHECK(variance == Approx(9 * 2.0 / 250).epsilon(0.03));
}

TEST_CASE("a callback gets its weight's shape, and not before the weight is needed") {
  std::atomic<int> calls = 0;
  Convolution layer = conv("conv");
  layer.weights = Accessor::callback([&](const Shape& shape, std::span<float> values) {
    calls += shape == Shape{8, 2, 3, 3};
    std::ranges::fill(values, 1);
  });
  Stream net;
  const Network network = (net << Input{"x", {1, 2, 1, 1}} << layer << Output{"y"}).network();
  CHECK(calls == 0);
  CHECK(floats(run(network, on_devices({"cpu"}), {float_tensor({1, 2, 1, 1}, {2, 3})})[0]) ==
        Floats(8, 5));
  CHECK(calls > 0);
}

TEST_CASE("a .npy weight may have leading ones and any float type, but no other shape") {
  const TemporaryFolder folder;
  const auto file = [&](const Shape& shape, DataType type = DataType::kFloat32) {
    save_npy(folder / "w.npy", float_tensor(shape, {1, 2, 3, 4, 5, 6}).converted(type));
    return Accessor::npy(folder / "w.npy");
  };
  const Floats expected{1, 2, 3, 4, 5, 6};
  CHECK(values_of(file({1, 1, 2, 3}), {2, 3}) == expected);
  CHECK(values_of(file({2, 3}, DataType::kFloat64), {1, 2, 3}) == expected);
  CHECK(values_of(file({2, 3}, DataType::kFloat16), {2, 3}) == expected);
  CHECK_THROWS_WITH(values_of(file({3, 2}), {2, 3}),
                    contains("w.npy") && contains("3x2") && contains("2x3"));
  CHECK_THROWS_WITH(values_of(file({2, 3}, DataType::kUint8), {2, 3}), contains("uint8"));
  CHECK_THROWS_WITH(values_of(Accessor::npy(folder / "absent.npy"), {2, 3}),
                    contains("absent.npy") && contains("2x3"));
}

TEST_CASE("a layer that does not fit is refused by name, and the stream goes on") {
  const Accessor one = Accessor::constant(1);
  const auto [layer, cause] = GENERATE_COPY(table<Layer, std::string>({
      {Convolution{.name = "it", .weights = one}, "1 or more"},
      {Convolution{.name = "it", .channels = 4, .groups = 3, .weights = one}, "3 groups"},
      {Convolution{.name = "it", .channels = 4, .groups = 0, .weights = one}, "0 groups"},
      {Convolution{.name = "it", .channels = 4, .kernel = square(9), .weights = one}, "Conv"},
      {DepthwiseConvolution{.name = "it", .multiplier = 0, .weights = one}, "multiplier"},
      {Activation{"it", Function::kBoundedRelu}, "value for a"},
      {Activation{"it", Function::kLowerUpperBoundedRelu, 0, 6}, "upper bound"},
      {Pooling{.name = "it", .type = Pool::kL2, .kernel = square(9)}, "Pool"},
      {LocalResponseNormalization{.name = "it", .size = 4}, "odd"},
      {Reshape{"it", {7}}, "Reshape"},
  }));
  Stream net;
  net << Input{"x", {1, 4, 4, 4}};
  CHECK_THROWS_WITH(net << layer, contains("'it'") && contains(cause));
  net << Activation{"relu"} << Output{"y"};
  CHECK(Internals::graph(net.network()).nodes.size() == 1);
}

TEST_CASE("a stream that is used wrongly says how") {
  Stream net;
  CHECK_THROWS_WITH(net << Flatten{}, contains("start with an Input"));
  net << Input{"x", {1, 2}};
  CHECK_THROWS_WITH(net.network(), contains("no Output"));
  CHECK_THROWS_WITH((net << Input{"x", {1, 2}}), contains("already"));
  CHECK_THROWS_WITH(net << conv("conv"), contains("N, C, H, W"));
  CHECK_THROWS_WITH(net << Concat{"empty"}, contains("'empty'"));
  Stream other;
  other << Input{"x", {1, 2}};
  CHECK_THROWS_WITH((net << Concat{"join", {net, other}}), contains("another"));
}
