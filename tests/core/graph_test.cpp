#include <cmath>

#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

using graph::Ints;
using Names = std::vector<std::string>;

Names operators_after_passes(const Network& network) {
  Names ops;
  for (const auto& node : Internals::optimise(Runtime(), network).nodes) ops.push_back(node.op);
  return ops;
}

graph::ValueId batch_norm(GraphMaker& g, graph::ValueId x) {
  const Shape channels{g.shape(x)[1]};
  return g.op("BatchNormalization",
              {x, g.random_constant(channels), g.random_constant(channels),
               g.random_constant(channels), g.random_constant(channels, 0.5, 2)});
}

/// Making every value an output stops the passes from folding any layer into another.
double error_of_folding(GraphMaker& g, graph::ValueId result) {
  std::vector<graph::ValueId> all{result};
  for (const graph::Node& node : g.graph.nodes) all.push_back(node.outputs[0]);
  const Network folded = g.finish({result});
  const auto inputs = random_inputs(folded);
  const Config config = on_devices({"reference"});
  return relative_error(run(folded, config, inputs)[0], run(g.finish(all), config, inputs)[0]);
}

TEST_CASE("shapes are inferred and attributes written out") {
  GraphMaker g;
  const auto x = g.input({2, 6, 9, 7});
  const graph::Attributes geometry{
      {"strides", Ints{2, 1}}, {"dilations", Ints{1, 2}}, {"pads", Ints{0, 1, 1, 0}}, {"group", 3}};
  CHECK(g.shape(g.conv(x, 9, 3, 3, geometry)) == Shape{2, 9, 4, 4});
  CHECK(g.shape(g.op("Reshape", {x}, {{"shape", Ints{0, -1}}})) == Shape{2, 378});
  CHECK(g.shape(g.op("Transpose", {x})) == Shape{7, 9, 6, 2});
  CHECK(g.shape(g.op("MatMul", {x, g.input({6, 7, 3})})) == Shape{2, 6, 9, 3});
  CHECK(g.shape(g.op("Add", {g.input({9, 1}), x})) == Shape{2, 6, 9, 7});
  CHECK(g.shape(g.op("MaxPool", {g.input({1, 1, 5, 6})},
                     {{"kernel_shape", Ints{2, 3}},
                      {"strides", Ints{2, 2}},
                      {"pads", Ints{1, 0, 1, 0}},
                      {"ceil_mode", 1}})) == Shape{1, 1, 3, 3});
  g.op("Softmax", {x});
  CHECK(g.graph.nodes.back().get<std::int64_t>("axis") == 3);
}

TEST_CASE("an invalid layer is refused with its name and the cause") {
  GraphMaker g;
  const auto x = g.input({1, 4, 5, 5});
  CHECK_THROWS_WITH(
      g.op("Conv", {x, g.random_constant({8, 3, 1, 1})}),
      "layer 'Conv_0' (Conv): weights 8x3x1x1 in 1 group(s) do not fit the input 1x4x5x5");
  CHECK_THROWS_WITH(g.conv(x, 2, 7, 7), contains("a window of 7 does not fit in 5"));
  CHECK_THROWS_WITH(g.conv(x, 2, 1, 1, {{"strides", Ints{0, 1}}}), contains("'strides' holds 0"));
  CHECK_THROWS_WITH(g.op("Add", {x, g.input({4})}), contains("1x4x5x5 and 4 do not broadcast"));
  CHECK_THROWS_WITH(g.op("Relu", {x}, {{"alpha", 1.F}}), contains("unknown attribute 'alpha'"));
  CHECK_THROWS_WITH(g.op("Elu", {x}, {{"alpha", 1}}), contains("'alpha' has the wrong type"));
  CHECK_THROWS_WITH(g.op("Concat", {x, x}), contains("'axis' is missing"));
  CHECK_THROWS_WITH(g.op("Concat", {x, g.input({1, 4, 5})}, {{"axis", 3}}),
                    contains("cannot join"));
  CHECK_THROWS_WITH(g.op("Softmax", {x}, {{"axis", 4}}), contains("has no axis 4"));
  CHECK_THROWS_WITH(g.op("Reshape", {x}, {{"shape", Ints{3, -1}}}), contains("cannot reshape"));
  CHECK_THROWS_WITH(g.op("Transpose", {x}, {{"perm", Ints{0, 1, 1, 2}}}), contains("'perm'"));
  CHECK_THROWS_WITH(
      g.op("MaxPool", {x}, {{"kernel_shape", Ints{1, 1}}, {"pads", Ints{1, 0, 0, 0}}}),
      contains("nothing but padding"));
  CHECK_THROWS_WITH(g.op("Relu", {g.graph.add_input("i", DataType::kInt64, {2})}),
                    contains("takes float32, but 'i' is int64"));
  CHECK_THROWS_WITH(g.input({1 << 20, 1 << 20}), contains("past the limit"));
  CHECK_THROWS_WITH(g.op("Relu", {g.input({0, 3})}), contains("an empty tensor"));
}

TEST_CASE("tensors convert between element types") {
  const Tensor numbers = float_tensor({4}, {1.5F, -2, 65504, 1.00390625F});
  CHECK(floats(numbers.converted(DataType::kFloat16)) == floats(numbers));
  CHECK(floats(numbers.converted(DataType::kBfloat16)) == std::vector<float>{1.5F, -2, 65536, 1});
  CHECK(floats(numbers.converted(DataType::kInt32)) == std::vector<float>{1, -2, 65504, 1});
  CHECK_THROWS_WITH(numbers.converted(DataType::kUint8), "the value -2 does not fit in uint8");
  CHECK_THROWS_WITH(numbers.values<double>(), "the tensor holds float32, not float64");
  std::byte too_few[8];
  CHECK_THROWS_WITH(Tensor(DataType::kUint8, {9}, too_few), contains("takes 9 bytes"));
}

TEST_CASE("constant layers and dead layers are removed") {
  GraphMaker g;
  const auto sum =
      g.op("Add", {g.constant(float_tensor({2}, {1, 2})), g.constant(float_tensor({}, {3}))});
  const auto x = g.input({2, 1});
  const auto y = g.op("Mul", {x, g.op("Reshape", {sum}, {{"shape", Ints{2, 1}}})});
  g.op("Tanh", {y});
  const Network network = g.finish({y, sum});
  CHECK(operators_after_passes(network) == Names{"Mul"});

  Config config = on_devices({"cpu"});
  config.plugins["reference"].enabled = false;
  const auto outputs = run(network, config, {float_tensor({2, 1}, {10, 100})});
  CHECK(floats(outputs[0]) == std::vector<float>{40, 500});
  CHECK(floats(outputs[1]) == std::vector<float>{4, 5});
}

TEST_CASE("batch norm and channel arithmetic fold into the weights before them") {
  GraphMaker g;
  graph::ValueId x = 0;
  Shape channels{6};
  std::string folded = "Gemm";
  SECTION("convolution") {
    x = g.conv(g.input({2, 4, 6, 6}), 6, 3, 3, {{"group", 2}});
    channels = {6, 1, 1};
    folded = "Conv";
  }
  SECTION("transposed convolution") {
    x = g.op("ConvTranspose", {g.input({2, 4, 3, 3}), g.random_constant({4, 6, 2, 3})});
    channels = {6, 1, 1};
    folded = "ConvTranspose";
  }
  SECTION("matrix product") { x = g.op("MatMul", {g.input({3, 5}), g.random_constant({5, 6})}); }
  SECTION("transposed and scaled Gemm") {
    x = g.op("Gemm", {g.input({3, 5}), g.random_constant({6, 5}), g.random_constant({1, 6})},
             {{"transB", 1}, {"alpha", 2.F}, {"beta", 0.5F}});
  }
  x = g.op("Mul", {g.random_constant(channels), batch_norm(g, x)});
  x = g.op("Add", {x, g.random_constant(channels)});
  CHECK(operators_after_passes(g.finish({x})) == Names{folded});
  CHECK(error_of_folding(g, x) < 1e-6);
  CHECK(Runtime(on_devices({"reference"})).plan(g.finish({x})).layers[0].merged ==
        Names{"BatchNormalization_1", "Mul_2", "Add_3"});
}

TEST_CASE("folding leaves a value that another layer needs, and arithmetic along other axes") {
  GraphMaker g;
  const auto x = g.conv(g.input({1, 3, 4, 4}), 4, 1, 1);
  SECTION("a second reader") {
    const auto y = g.op("Add", {batch_norm(g, x), x});
    CHECK(operators_after_passes(g.finish({y})) == Names{"Conv", "BatchNormalization", "Add"});
  }
  SECTION("a constant along the width") {
    const auto y = g.op("Add", {x, g.random_constant({4})});
    CHECK(operators_after_passes(g.finish({y})) == Names{"Conv", "Add"});
  }
}

TEST_CASE("transposes join or cancel") {
  GraphMaker g;
  const auto x = g.input({2, 3, 4});
  const auto turned = g.op("Transpose", {x}, {{"perm", Ints{1, 2, 0}}});
  const auto back = g.op("Relu", {g.op("Transpose", {turned}, {{"perm", Ints{2, 0, 1}}})});
  const auto further = g.op("Transpose", {turned}, {{"perm", Ints{0, 2, 1}}});
  CHECK(operators_after_passes(g.finish({back})) == Names{"Relu"});
  CHECK(operators_after_passes(g.finish({further})) == Names{"Transpose"});

  const Tensor input = random_tensor({2, 3, 4}, 1);
  const Tensor joined = run(g.finish({further}), on_devices({"reference"}), {input})[0];
  REQUIRE(joined.shape() == Shape{3, 2, 4});
  CHECK(floats(joined)[(2 * 2 + 1) * 4 + 3] == floats(input)[(1 * 3 + 2) * 4 + 3]);
}

TEST_CASE("fusion does not take a value that another needs") {
  const std::string device = GENERATE(from_range(built_devices()));
  CAPTURE(device);
  GraphMaker g;
  const auto t = g.op("Conv", {g.input({1, 1, 1, 2}), g.constant(float_tensor({1, 1, 1, 1}, {1}))});
  const auto rectified = g.op("Relu", {t});
  const auto sum = g.op("Add", {rectified, t});
  const std::vector input{float_tensor({1, 1, 1, 2}, {-1, 2})};
  CHECK(floats(run(g.finish({sum}), on_devices({device}), input)[0]) == std::vector<float>{-1, 4});
  for (const graph::ValueId other : {sum, rectified}) {
    const auto outputs = run(g.finish({t, other}), on_devices({device}), input);
    CHECK(floats(outputs[0]) == std::vector<float>{-1, 2});
    CHECK(floats(outputs[1]) ==
          (other == sum ? std::vector<float>{-1, 4} : std::vector<float>{0, 2}));
  }
}

TEST_CASE("work in place does not touch the caller's input") {
  const std::string device = GENERATE(from_range(built_devices()));
  CAPTURE(device);
  GraphMaker g;
  const Network network = g.finish({g.op("Relu", {batch_norm(g, g.input({1, 16, 1, 1}))})});
  const Model model = Runtime(on_devices({device})).load(network);
  const auto inputs = random_inputs(network);
  const auto first = floats(model.run(inputs)[0]);
  CHECK(floats(model.run(inputs)[0]) == first);
  CHECK(floats(inputs[0]) == floats(random_inputs(network)[0]));
}

TEST_CASE("concatenation in place survives repeats, nesting and batches") {
  const std::string device = GENERATE(from_range(built_devices()));
  CAPTURE(device);
  GraphMaker g;
  const auto input = g.input({2, 3, 4, 5});
  const auto x = g.conv(input, 16, 1, 1);
  const auto twice = g.op("Concat", {x, x}, {{"axis", 1}});
  const auto nested = g.op("Concat", {g.conv(x, 5, 1, 1), twice, input}, {{"axis", 1}});
  const Network network = g.finish({g.conv(nested, 4, 1, 1), twice});
  CHECK(error_against_reference(network, on_devices({device})) < 1e-5);
}

}  // namespace
}  // namespace tandem::test
