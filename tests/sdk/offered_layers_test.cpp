// Layers of other domains that a plugin may take whole, and that Tandem can replace otherwise.
#include <fstream>

#include "core/simulated.hpp"
#include "formats/models.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// A short protobuf field of bytes, with a number under 16.
std::string short_field(int number, const std::string& content) {
  return std::string{static_cast<char>((number * 8) + 2), static_cast<char>(content.size())} +
         content;
}

/// The layer "call" is a com.example Cube. The file defines that as `body`, which is not a cube, so
/// that a result shows who computed it.
Network calling_network(const Shape& shape, const std::string& body = "Neg") {
  OnnxFile file(17, shape, {{"call", "Cube", {"x"}, {"y"}, {}, "com.example"}});
  file.model.opsets["com.example"] = 1;
  file.model.outputs = {float_value("y", shape)};
  for (auto* ports : {&file.model.inputs, &file.model.outputs}) {
    auto& axes = ports->at(0).shape;
    for (std::size_t axis = 0; axes && axis < shape.size(); ++axis)
      if (shape[axis] < 0) (*axes)[axis] = {{}, "n"};
  }
  const std::string node = short_field(1, "a") + short_field(2, "b") + short_field(4, body);
  const std::string function = short_field(1, "Cube") + short_field(4, "a") + short_field(5, "b") +
                               short_field(7, node) + short_field(10, "com.example");
  const auto path = file.write();
  // The writer has no functions, which are field 25 of a model.
  std::ofstream(path, std::ios::app | std::ios::binary)
      << "\xca\x01" << static_cast<char>(function.size()) << function;
  return Network::load(path);
}

Config with_cube_plugin(const std::vector<Pin>& pins = {}) {
  Config config = on_devices({"cpu", "cube"}, pins);
  config.plugin_files = {build_path("test-plugins/cube.so")};
  return config;
}

float result_for_two(const Network& network, const Config& config) {
  return floats(run(network, config, {float_tensor({1, 1}, {2})}).at(0)).at(0);
}

TEST_CASE("a call of a function goes whole to a plugin that takes it, and is inlined otherwise") {
  Network network = calling_network(GENERATE(Shape{1, 1}, Shape{-1, 1}, Shape{1, -1}));
  if (GENERATE(false, true)) network = network.fixed_for({{"x", float_tensor({1, 1}, {0})}});
  CHECK(result_for_two(network, with_cube_plugin()) == 8);
  CHECK(result_for_two(network, with_cube_plugin({{"call", "cube"}})) == 8);
  CHECK(Runtime(with_cube_plugin()).plan(network).layers.at(0).name == "call");
  CHECK(result_for_two(network, on_devices({"cpu"})) == -2);
  CHECK(result_for_two(network, with_cube_plugin({{"call/*", "cpu"}})) == -2);
  CHECK(result_for_two(network, with_cube_plugin({{"*", "cpu"}})) == -2);
}

TEST_CASE("a call that a plugin takes stays whole at other shapes") {
  const Model model = Runtime(with_cube_plugin({{"call", "cube"}})).load(calling_network({-1, 1}));
  CHECK(floats(model.run({float_tensor({2, 1}, {2, 3})}).at(0)) == std::vector<float>{8, 27});
  CHECK(floats(model.run({float_tensor({1, 1}, {4})}).at(0)) == std::vector<float>{64});
}

TEST_CASE("a function that Tandem cannot inline is an error only if no plugin takes its call") {
  const std::string body = GENERATE("Momentum", "MatMul");  // Unknown, and short of an input.
  const Network network = calling_network({1, 1}, body);
  CHECK(result_for_two(network, with_cube_plugin()) == 8);
  CHECK_THROWS_WITH(result_for_two(network, on_devices({"cpu"})), contains(body));
}

TEST_CASE("a fused operator goes whole to a plugin that takes it, and is lowered otherwise") {
  OnnxFile file(17, {1, 1}, {{"gelu", "QuickGelu", {"x"}, {"y"}, {}, "com.microsoft"}});
  file.model.opsets["com.microsoft"] = 1;
  file.model.outputs = {float_value("y", {1, 1})};
  const Network network = file.load();
  const Plan plan =
      Runtime(simulated({"cpu", kSynchronous}, {{"gelu", kSynchronous}})).plan(network);
  REQUIRE(plan.layers.size() == 1);
  CHECK(plan.layers[0].op.ends_with("QuickGelu"));
  CHECK(result_for_two(network, with_cube_plugin()) == Approx(1.93566));
}

}  // namespace
}  // namespace tandem::test
