// Mistakes that inference runtimes are known for, each with an answer worked out by hand.
#include <cmath>
#include <numeric>

#include "graph/quantisation.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

using namespace tandem;
using namespace tandem::test;
using graph::Ints;

namespace {

std::vector<float> counting(std::size_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Every device, asked for float32 and for float16, must give `expected`.
void check_everywhere(GraphMaker& maker, graph::ValueId output, const Tensor& input,
                      const Tensor& expected) {
  set_log_level(LogLevel::kError);  // A device may warn that it has no float16.
  const Network network = maker.finish({output});
  for (const std::string& device : built_devices()) {
    for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
      const bool half = precision == Precision::kFloat16;
      CAPTURE(device, half);
      Config config = on_devices({device});
      config.precision = precision;
      const Tensor actual = run(network, config, {input}).at(0).converted(DataType::kFloat32);
      REQUIRE(actual.shape() == expected.shape());
      CHECK(relative_error(actual, expected) < (half ? 5e-3 : 1e-5));
    }
  }
}

void check_operator(const std::string& op, const graph::Attributes& attributes, const Tensor& input,
                    const Tensor& expected, const std::vector<Tensor>& weights = {}) {
  GraphMaker maker;
  std::vector<graph::ValueId> inputs{maker.graph.add_input("x", input.type(), input.shape())};
  for (const Tensor& weight : weights) inputs.push_back(maker.constant(weight));
  check_everywhere(maker, maker.op(op, inputs, attributes), input, expected);
}

/// A 3x3 convolution of one image with a pad of 1, summed in double precision.
Tensor padded_convolution(const Tensor& image, const Tensor& filters) {
  const std::int64_t channels = image.shape()[1];
  const std::int64_t height = image.shape()[2];
  const std::int64_t width = image.shape()[3];
  const std::vector<float> x = floats(image);
  const std::vector<float> w = floats(filters);
  std::vector<float> y;
  for (std::int64_t filter = 0; filter < filters.shape()[0]; ++filter) {
    for (std::int64_t pixel = 0; pixel < height * width; ++pixel) {
      double sum = 0;
      for (std::int64_t tap = 0; tap < channels * 9; ++tap) {
        const std::int64_t row = pixel / width + tap % 9 / 3 - 1;
        const std::int64_t column = pixel % width + tap % 3 - 1;
        if (row < 0 || row >= height || column < 0 || column >= width) continue;
        sum +=
            double{w[filter * channels * 9 + tap]} * x[(tap / 9 * height + row) * width + column];
      }
      y.push_back(static_cast<float>(sum));
    }
  }
  return float_tensor({1, filters.shape()[0], height, width}, y);
}

}  // namespace

TEST_CASE("ceil-mode pooling drops a window that would start in the padding") {
  check_operator("MaxPool",
                 {{"kernel_shape", Ints{2, 2}},
                  {"strides", Ints{2, 2}},
                  {"pads", Ints{1, 1, 1, 1}},
                  {"ceil_mode", std::int64_t{1}}},
                 float_tensor({1, 1, 5, 5}, counting(25, -25)),
                 float_tensor({1, 1, 3, 3}, {-25, -23, -21, -15, -13, -11, -5, -3, -1}));
}

TEST_CASE("pads at the end stay at the end") {
  check_operator("AveragePool",
                 {{"kernel_shape", Ints{2, 2}},
                  {"pads", Ints{0, 0, 1, 1}},
                  {"count_include_pad", std::int64_t{1}}},
                 float_tensor({1, 1, 2, 2}, {1, 1, 1, 1}),
                 float_tensor({1, 1, 2, 2}, {1, 0.5F, 0.5F, 0.25F}));
}

TEST_CASE("each side of an axis has its own pad") {
  const auto check = [](const Ints& pads, const std::vector<float>& expected) {
    check_operator("Conv", {{"strides", Ints{1, 2}}, {"pads", pads}},
                   float_tensor({1, 1, 1, 4}, {1, 2, 3, 4}), float_tensor({1, 1, 1, 2}, expected),
                   {float_tensor({1, 1, 1, 3}, {1, 1, 1})});
  };
  check({0, 0, 0, 1}, {6, 7});
  check({0, 1, 0, 0}, {3, 9});
}

TEST_CASE("a group reads only its own channels") {
  check_operator("Conv", {{"group", std::int64_t{3}}}, float_tensor({1, 6, 1, 1}, counting(6, 1)),
                 float_tensor({1, 9, 1, 1}, {5, 11, 17, 53, 67, 81, 149, 171, 193}),
                 {float_tensor({9, 2, 1, 1}, counting(18, 1))});
}

TEST_CASE("groups work on and off the vector width") {
  const std::int64_t width = GENERATE(16, 17);
  // Group g holds g + 1 in each channel, and filter f has f in each weight.
  std::vector<float> input;
  std::vector<float> weights;
  std::vector<float> expected;
  for (std::int64_t channel = 0; channel < 2 * width; ++channel) {
    const std::int64_t level = channel / width + 1;
    input.push_back(static_cast<float>(level));
    weights.insert(weights.end(), width, static_cast<float>(channel));
    expected.push_back(static_cast<float>(level * channel * width));
  }
  check_operator("Conv", {{"group", std::int64_t{2}}}, float_tensor({1, 2 * width, 1, 1}, input),
                 float_tensor({1, 2 * width, 1, 1}, expected),
                 {float_tensor({2 * width, width, 1, 1}, weights)});
}

TEST_CASE("a depthwise convolution keeps its multiplier") {
  check_operator("Conv", {{"group", std::int64_t{2}}}, float_tensor({1, 2, 1, 1}, {1, 10}),
                 float_tensor({1, 4, 1, 1}, {1, 2, 30, 40}),
                 {float_tensor({4, 1, 1, 1}, {1, 2, 3, 4})});
}

TEST_CASE("an inner layout does not leak through a flatten") {
  GraphMaker maker;
  const auto x = maker.input({1, 2, 3, 5});
  const auto same = maker.op("Conv", {x, maker.constant(float_tensor({2, 2, 1, 1}, {1, 0, 0, 1}))});
  check_everywhere(maker, maker.op("Reshape", {same}, {{"shape", Ints{1, 30}}}),
                   float_tensor({1, 2, 3, 5}, counting(30, 0)),
                   float_tensor({1, 30}, counting(30, 0)));
}

TEST_CASE("a long mean does not overflow") {
  check_operator("AveragePool", {{"kernel_shape", Ints{112, 112}}},
                 float_tensor({1, 1, 112, 112}, std::vector<float>(112 * 112, 8)),
                 float_tensor({1, 1, 1, 1}, {8}));
}

TEST_CASE("softmax of large values is finite") {
  check_operator("Softmax", {{"axis", std::int64_t{1}}}, float_tensor({1, 2}, {1000, 1001}),
                 float_tensor({1, 2}, {0.26894142F, 0.73105858F}));
}

TEST_CASE("LRN does not overflow on pixel values") {
  std::vector<float> expected;
  for (const int neighbours : {3, 4, 5, 4, 3}) {
    expected.push_back(static_cast<float>(255 / std::pow(1 + 2e-5 * 65025 * neighbours, 0.75)));
  }
  check_operator(
      "LRN", {{"size", std::int64_t{5}}, {"alpha", 1e-4F}, {"beta", 0.75F}, {"bias", 1.0F}},
      float_tensor({1, 5, 1, 1}, std::vector<float>(5, 255)), float_tensor({1, 5, 1, 1}, expected));
}

TEST_CASE("Winograd keeps its range on pixel values") {
  const Shape shape = GENERATE(Shape{1, 16, 4, 4}, Shape{1, 16, 7, 5});
  const Tensor image = random_tensor(shape, 1, 0, 255);
  const Tensor filters = random_tensor({16, 16, 3, 3}, 2);
  GraphMaker maker;
  const auto x = maker.input(shape);
  const auto y = maker.op("Conv", {x, maker.constant(filters)}, {{"pads", Ints{1, 1, 1, 1}}});
  maker.graph.nodes.back().hints["method"] = "winograd";
  check_everywhere(maker, y, image, padded_convolution(image, filters));
}

TEST_CASE("softmax runs along its one axis") {
  check_operator("Softmax", {{"axis", std::int64_t{1}}},
                 float_tensor({2, 3, 4}, std::vector<float>(24, 0)),
                 float_tensor({2, 3, 4}, std::vector<float>(24, 1.0F / 3)));
}

TEST_CASE("a long product does not overflow") {
  // The sum passes 65504 on its way, and comes back.
  std::vector<float> weights(512, 32);
  std::fill(weights.begin() + 257, weights.end(), -32);
  check_operator("Conv", {}, float_tensor({1, 512, 1, 2}, std::vector<float>(1024, 256)),
                 float_tensor({1, 1, 1, 2}, {16384, 16384}),
                 {float_tensor({1, 512, 1, 1}, weights)});
}

TEST_CASE("a linear resize follows its coordinate mode") {
  const auto [mode, expected] =
      GENERATE(table<std::string, std::vector<float>>({{"half_pixel", {0, 0.25F, 0.75F, 1}},
                                                       {"align_corners", {0, 1.F / 3, 2.F / 3, 1}},
                                                       {"asymmetric", {0, 0.5F, 1, 1}}}));
  check_operator(
      "Resize",
      {{"sizes", Ints{1, 4}}, {"mode", "linear"}, {"coordinate_transformation_mode", mode}},
      float_tensor({1, 1, 1, 2}, {0, 1}), float_tensor({1, 1, 1, 4}, expected));
}

TEST_CASE("quantising takes halves to even, in a vector's body and in its tail") {
  std::vector<float> reals;
  std::vector<float> steps;
  for (int i = 0; i < 13; ++i) {
    reals.insert(reals.end(), {.5, 1.5, 2.5, -.5, -1.5, 2.7F});
    steps.insert(steps.end(), {0, 2, 2, 0, -2, 3});
  }
  check_operator("Quantize", graph::Grid{DataType::kInt8}.quantize_attributes(),
                 float_tensor({78}, reals), float_tensor({78}, steps));
}

TEST_CASE("sums of 8-bit products do not saturate") {
  const std::int64_t columns = GENERATE(1, 64);
  const Tensor sums = float_tensor({1, columns}, std::vector<float>(columns, 2'072'640));
  check_operator("QMatMul",
                 {{"x_zero", 0L},
                  {"w_zero", Ints(columns)},
                  {"to", static_cast<std::int64_t>(DataType::kInt32)}},
                 float_tensor({1, 64}, std::vector<float>(64, 255)).converted(DataType::kUint8),
                 sums,
                 {float_tensor({64, columns}, std::vector<float>(64 * columns, 127))
                      .converted(DataType::kInt8)});
}
