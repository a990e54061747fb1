// ONNX operators at the edges: ties, empty ranges, factors of zero and coarse scales.
#include <cmath>
#include <numeric>

#include "formats/exact_values.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;

namespace {

using Numbers = std::vector<float>;
using NodeAttributes = decltype(onnx::Node::attributes);

/// Resizes the row 0, 1, 2... by a float scale or to an int64 size.
template <class T>
Numbers resized_ramp(const std::string& device, std::int64_t width, T target,
                     const NodeAttributes& attributes) {
  Numbers ramp(width);
  std::iota(ramp.begin(), ramp.end(), 0.F);
  std::vector<std::string> inputs{"x", "", "target"};
  if (std::is_integral_v<T>) inputs.insert(inputs.begin() + 1, "");
  return floats(run_nodes(device, float_tensor({1, 1, 1, width}, ramp),
                          {{"", "Resize", inputs, {"y"}, attributes}},
                          {{"target", tensor_of<T>({1, 1, 1, target})}}));
}

onnx::Node dequantize_node(const std::string& x, const std::string& scale, const std::string& y) {
  return {"", "DequantizeLinear", {x, scale}, {y}};
}

}  // namespace

TEST_CASE("a nearest Resize breaks a tie as its mode says") {
  const std::string device = GENERATE(from_range(built_devices()));
  const NodeAttributes up{{"nearest_mode", text("round_prefer_ceil")}};
  CHECK(resized_ramp(device, 20, std::int64_t{6}, up) == Numbers{1, 5, 8, 11, 15, 18});
  CHECK(resized_ramp(device, 20, 0.3F, up) == Numbers{1, 5, 8, 11, 15, 18});
  CHECK(resized_ramp(device, 28, std::int64_t{2}, up) == Numbers{7, 21});
  CHECK(resized_ramp(device, 14, std::int64_t{19}, {})[9] == 6);
}

TEST_CASE("aligned corners are those of the whole output") {
  const std::string device = GENERATE(from_range(built_devices()));
  const std::string mode = GENERATE("nearest", "linear", "cubic");
  CHECK(resized_ramp(
            device, 7, 0.5F,
            {{"mode", text(mode)}, {"coordinate_transformation_mode", text("align_corners")}}) ==
        Numbers{0, 3, 6});
}

TEST_CASE("a pixel with no weight does not reach a Resize's result") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Tensor y = run_nodes(
      device, tensor_of<float>({1, NAN, 2, NAN, 3}),
      {{"",
        "Resize",
        {"x", "", "", "sizes"},
        {"y"},
        {{"mode", text("cubic")}, {"coordinate_transformation_mode", text("align_corners")}}}},
      {{"sizes", tensor_of(graph::Ints{3})}});
  CHECK(floats(y) == Numbers{1, 2, 3});
}

TEST_CASE("an antialiased Resize is done in pieces that are smaller than its input", "[large]") {
  const std::string device = GENERATE(from_range(built_devices()));
  Tensor x(DataType::kFloat32, {1, 1, 768, 768});
  for (std::size_t i = 0; i < x.values<float>().size(); ++i)
    x.values<float>()[i] = std::floor(static_cast<float>(i) / 768);
  OnnxFile file(19, x.shape(),
                {{"",
                  "Resize",
                  {"x", "", "", "sizes"},
                  {"y"},
                  {{"mode", text("linear")}, {"antialias", integer(1)}}}});
  file.weight("sizes", tensor_of(graph::Ints{1, 1, 96, 96}));
  const Network network = file.load();
  const graph::Graph& graph = Internals::graph(network);
  for (const graph::Node& node : graph.nodes)
    CHECK(graph.values[node.outputs[0]].bytes() < x.bytes().size() / 2);
  const Numbers y = floats(file.run(x, device));
  for (int row = 1; row < 95; ++row) CHECK(y[row * 96 + row] == Approx(8 * row + 3.5));
}

TEST_CASE("DynamicQuantizeLinear gives an empty range a scale of 1") {
  const std::string device = GENERATE(from_range(built_devices()));
  const auto scale = [&](const Numbers& x) {
    return floats(run_nodes(device, tensor_of(x),
                            {{"", "DynamicQuantizeLinear", {"x"}, {"q", "y", "z"}}}))[0];
  };
  CHECK(scale({0, 0, 0}) == 1);
  CHECK(scale({0, 255e-30F, 0}) * 1e30F == Approx(1));
}

TEST_CASE("C does not count in a Gemm whose beta is 0") {
  const std::string device = GENERATE(from_range(built_devices()));
  const std::string a = GENERATE("x", "a");
  const Tensor row = float_tensor({1, 2}, {1, 2});
  const Tensor y = run_nodes(
      device, row, {{"", "Gemm", {a, "b", "c"}, {"y"}, {{"beta", graph::Attribute(0.F)}}}},
      {{"a", row},
       {"b", float_tensor({2, 2}, {1, 0, 0, 2})},
       {"c", tensor_of<float>({NAN, INFINITY})}});
  CHECK(floats(y) == Numbers{1, 4});
}

TEST_CASE("a bias is not rounded to the steps of an integer product") {
  const std::string device = GENERATE(from_range(built_devices()));
  const std::string op = GENERATE("Conv", "ConvTranspose", "Gemm");
  const std::string bias = GENERATE("float_bias", "dequantised_bias");
  const bool is_requantised = GENERATE(false, true);
  CAPTURE(device, op, bias, is_requantised);
  const auto padded = [&](std::int64_t rows) {
    return op == "Gemm" ? Shape{rows, 1} : Shape{rows, 1, 1, 1};
  };
  std::vector<onnx::Node> nodes{dequantize_node("x", "one", "a"),
                                dequantize_node("w", "half", "b"),
                                dequantize_node("two", "tenth", "dequantised_bias"),
                                {"", op, {"a", "b", bias}, {is_requantised ? "real" : "y"}}};
  if (is_requantised) {
    nodes.push_back({"", "QuantizeLinear", {"real", "tenth"}, {"q"}});
    nodes.push_back(dequantize_node("q", "tenth", "y"));
  }
  const Tensor y = run_nodes(device, tensor_of<std::uint8_t>({0, 1, 2}, padded(3)), nodes,
                             {{"w", tensor_of<std::int8_t>({1}, padded(1))},
                              {"one", scalar_of(1.F)},
                              {"half", scalar_of(0.5F)},
                              {"tenth", scalar_of(0.1F)},
                              {"two", tensor_of<std::int32_t>({2})},
                              {"float_bias", tensor_of<float>({0.2F})}});
  CHECK(relative_error(y, float_tensor(padded(3), {0.2F, 0.7F, 1.2F})) < 1e-6);
}

TEST_CASE("a depthwise convolution keeps a bias that is no whole number of steps") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Tensor y = run_nodes(
      device, tensor_of<std::uint8_t>({1, 2}, Shape{1, 2, 1, 1}),
      {dequantize_node("x", "one", "a"),
       dequantize_node("w", "half", "b"),
       {"", "Conv", {"a", "b", "bias"}, {"y"}, {{"group", graph::Attribute(std::int64_t{2})}}}},
      {{"w", tensor_of<std::int8_t>({1, 3}, Shape{2, 1, 1, 1})},
       {"one", scalar_of(1.F)},
       {"half", scalar_of(0.5F)},
       {"bias", tensor_of<float>({0.2F, 0.1F})}});
  CHECK(relative_error(y, float_tensor({1, 2, 1, 1}, {0.7F, 3.1F})) < 1e-6);
}

TEST_CASE("a quantised average leaves out the part of a window beyond the padding") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Tensor y = run_nodes(device, tensor_of(std::vector<std::uint8_t>(4, 90), Shape{1, 1, 1, 4}),
                             {{"",
                               "QLinearAveragePool",
                               {"x", "scale", "zero", "scale", "zero"},
                               {"y"},
                               {{"kernel_shape", integers({1, 3})},
                                {"strides", integers({1, 2})},
                                {"pads", integers({0, 1, 0, 1})},
                                {"ceil_mode", integer(1)},
                                {"count_include_pad", integer(1)}},
                               "com.microsoft"}},
                             {{"scale", scalar_of(1.F)}, {"zero", scalar_of(std::uint8_t{0})}});
  CHECK(floats(y) == Numbers{60, 90, 45});
}

TEST_CASE("ReduceLogSumExp holds the largest floats, and keeps NaN") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Numbers y = floats(run_nodes(
      device, float_tensor({3, 2}, {3.3e38F, 0, -3.3e38F, -3.4e38F, NAN, 1}),
      {{"", "ReduceLogSumExp", {"x", "axes"}, {"y"}}}, {{"axes", tensor_of(graph::Ints{1})}}));
  CHECK(y[0] == 3.3e38F);
  CHECK(y[1] == -3.3e38F);
  CHECK(std::isnan(y[2]));
}

TEST_CASE("a dimension written as -1 is open") {
  OnnxFile open(17, {}, {{"", "Relu", {"x"}, {"y"}}});
  open.model.inputs[0].shape = {{.size = -1}, {.name = "-1"}};
  CHECK(open.load().inputs()[0].shape == Shape{-1, -1});
  CHECK(open.run(Tensor(DataType::kFloat32, {2, 3})).shape() == Shape{2, 3});
}
