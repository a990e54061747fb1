// Graphs whose shapes depend on their inputs.
#include "core/simulated.hpp"
#include "formats/layer_writer.hpp"
#include "formats/models.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;
using Floats = std::vector<float>;

TEST_CASE("shape arithmetic folds away for each shape, and the graphs share their weights") {
  OnnxFile file(17, {},
                {{"", "Shape", {"x"}, {"shape"}},
                 {"", "Gather", {"shape", "one"}, {"length"}},
                 {"", "Range", {"zero", "length", "one"}, {"positions"}},
                 {"", "Cast", {"positions"}, {"offsets"}, {{"to", integer(1)}}},
                 {"", "Add", {"x", "offsets"}, {"shifted"}},
                 {"", "Neg", {"w"}, {"negated"}},
                 {"", "Mul", {"shifted", "negated"}, {"y"}}});
  file.model.inputs[0].shape = {{.name = "batch"}, {.name = "length"}};
  file.weight("zero", constant_of<std::int64_t>({0}, {}).read())
      .weight("one", constant_of<std::int64_t>({1}, {}).read())
      .weight("w", float_tensor({1}, {2}));
  const Network network = file.load();
  const Model model = Runtime(on_devices({"cpu"})).load(network);
  CHECK(floats(model.run({float_tensor({1, 3}, {1, 1, 1})})[0]) == Floats{-2, -4, -6});
  CHECK(floats(model.run({float_tensor({2, 2}, {0, 0, 5, 5})})[0]) == Floats{0, -2, -10, -12});

  const auto weight_id = [&](const Shape& shape) {
    const graph::Graph graph = Internals::source(network)->build({{shape}});
    REQUIRE(graph.nodes.size() == 2);
    return graph.values[graph.nodes[1].inputs[1]].constant.value().id();
  };
  CHECK(weight_id({1, 3}) == weight_id({4, 9}));
}

TEST_CASE("an input whose value decides a shape may change from run to run") {
  OnnxFile file(17, {1}, {{"", "Abs", {"to"}, {"shape"}}, {"", "Expand", {"x", "shape"}, {"y"}}});
  file.model.inputs.push_back(onnx::describe({"to", DataType::kInt64, {2}}));
  const Model model = Runtime(on_devices({"reference"})).load(file.load());
  for (const Shape& shape : {Shape{2, 3}, Shape{4, 1}, Shape{2, 3}})
    CHECK(model.run({float_tensor({1}, {7}), constant_of(shape, {2}).read()})[0].shape() == shape);
}

TEST_CASE("another batch size builds nothing in its run") {
  OnnxFile file(17, {}, {{"", "Relu", {"x"}, {"y"}}});
  file.model.inputs[0].shape = {{.name = "batch"}, {.size = 2}};
  graph::Source source = *Internals::source(file.load());
  int builds = 0;
  source.build = [&builds, build = source.build](const auto& inputs) {
    ++builds;
    return build(inputs);
  };
  const Config config = GENERATE(on_devices({"cpu"}), simulated({kOwnMemory}));
  const Model model = Runtime(config).load(Internals::network(source, {}));
  CHECK(model.create_outputs().at(0).shape() == Shape{1, 2});
  builds = 0;
  CHECK(floats(model.run({float_tensor({3, 2}, {1, -1, -2, 2, 3, 4})})[0]) ==
        Floats{1, 0, 0, 2, 3, 4});
  CHECK(floats(model.run({float_tensor({1, 2}, {1, -1})})[0]) == Floats{1, 0});
  CHECK(builds == 0);
}

TEST_CASE("an index out of range fails the run") {
  OnnxFile file(17, {3}, {{"lookup", "Gather", {"x", "index"}, {"y"}}});
  file.model.inputs.push_back(onnx::describe({"index", DataType::kInt64, {1}}));
  const Model model = Runtime(on_devices({"reference"})).load(file.load());
  CHECK_THROWS_WITH(
      model.run({float_tensor({3}, {1, 2, 3}), constant_of<std::int64_t>({3}, {1}).read()}),
      contains("'lookup'") && contains("index 3"));
}

TEST_CASE("a linear Resize is one core layer that follows its coordinate mode") {
  const auto [mode, expected] = GENERATE(table<std::string, Floats>({
      {"half_pixel", {0, 0.25F, 0.75F, 1}},
      {"align_corners", {0, 1.F / 3, 2.F / 3, 1}},
      {"asymmetric", {0, 0.5F, 1, 1}},
  }));
  OnnxFile file(17, {1, 1, 1, 2},
                {{"",
                  "Resize",
                  {"x", "", "scales"},
                  {"y"},
                  {{"mode", text("linear")}, {"coordinate_transformation_mode", text(mode)}}}});
  file.weight("scales", float_tensor({4}, {1, 1, 1, 2}));
  CHECK(Internals::graph(file.load()).nodes.size() == 1);
  for (const char* device : {"reference", "cpu"})
    CHECK(relative_error(file.run(float_tensor({1, 1, 1, 2}, {0, 1}), device),
                         float_tensor({1, 1, 1, 4}, expected)) < 1e-6);
}
