// Custom operators whose results the file does not declare, so that their plugin is asked.
#include <tandem/runtime.hpp>

#include "formats/models.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

/// y = -(Thin(x) + Thin(x)), in a file that says nothing of the results.
Network thinning_network(std::int64_t length) {
  OnnxFile file(17, {length},
                {{"thin", "Thin", {"x"}, {"few"}, {{"step", integer(2)}}, "com.example"},
                 {"sum", "Add", {"few", "few"}, {"twice"}},
                 {"negate", "Neg", {"twice"}, {"y"}}});
  file.model.opsets["com.example"] = 1;
  if (length > 0) return file.load();
  file.model.inputs[0].shape = std::vector{onnx::Dimension{{}, "length"}};
  return file.load({{"x", {4}}});
}

Config with_thin_plugin(const std::string& fault = "") {
  Config config = on_devices({"cpu", "cube", "thin"});
  config.plugin_files = {build_path("test-plugins/cube.so"), build_path("test-plugins/thin.so")};
  config.plugins["thin"].options["fault"] = fault;
  return config;
}

std::vector<float> thinned(const Model& model, const std::vector<float>& list) {
  return floats(model.run({float_tensor({std::ssize(list)}, list)}).at(0));
}

TEST_CASE("a plugin gives the shapes of its operator's results, also when it is isolated") {
  Config config = with_thin_plugin();
  config.plugins["thin"].isolate = GENERATE(false, true);
  SKIP_UNLESS(!config.plugins["thin"].isolate || emulator().empty(),
              "an emulator cannot start the child");
  const Model fixed = Runtime(config).load(thinning_network(5));
  CHECK(fixed.outputs().at(0).shape == Shape{2});
  CHECK(thinned(fixed, {1, 2, 3, 4, 5}) == std::vector<float>{-2, -6});

  const Model open = Runtime(config).load(thinning_network(-1));
  CHECK(thinned(open, {1, 2, 3, 4, 5, 6}) == std::vector<float>{-2, -6, -10});
  CHECK_THROWS_WITH(thinned(open, {1}), contains("'thin'") && contains("shorter than a step"));
  CHECK(thinned(open, {7, 8}) == std::vector<float>{-14});
}

TEST_CASE("a network that is fixed for its inputs still asks the plugin") {
  const Network network = thinning_network(-1).fixed_for({{"x", float_tensor({2}, {0, 0})}});
  CHECK(network.inputs().at(0).shape == Shape{2});
  CHECK(thinned(Runtime(with_thin_plugin()).load(network), {7, 8}) == std::vector<float>{-14});
}

TEST_CASE("the example in C gives the shape of its result") {
  OnnxFile file(17, {1, 2}, {{"cube", "Cube", {"x"}, {"y"}, {}, "com.example"}});
  file.model.opsets["com.example"] = 1;
  const auto outputs = run(file.load(), with_thin_plugin(), {float_tensor({1, 2}, {2, 3})});
  CHECK(floats(outputs.at(0)) == std::vector<float>{8, 27});
}

TEST_CASE("results that nothing describes are an error that names the operator") {
  const Network network = thinning_network(GENERATE(4, -1));
  CHECK_THROWS_WITH(Runtime(on_devices({"cpu"})).load(network),
                    contains("com.example.Thin (needs a plugin"));
  Config config = with_thin_plugin();
  config.devices.pop_back();
  CHECK_THROWS_WITH(Runtime(config).load(thinning_network(4)),
                    contains("'thin' (Thin)") && contains("neither the file nor a plugin"));
}

TEST_CASE("a description that cannot be right is an error that names the device") {
  const Config config = with_thin_plugin(GENERATE("count", "type", "empty"));
  CHECK_THROWS_WITH(Runtime(config).load(thinning_network(4)), contains("thin:0"));
}

}  // namespace
}  // namespace tandem::test
