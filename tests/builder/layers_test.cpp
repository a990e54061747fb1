// What each of the builder's layers computes.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tandem/stream.hpp>

#include "support/catch.hpp"
#include "support/networks.hpp"

using namespace tandem;
using namespace tandem::layers;
using namespace tandem::test;
using Floats = std::vector<float>;

namespace {

Accessor holding(const Floats& values) {
  return Accessor::callback([values](const Shape&, std::span<float> weight) {
    if (weight.size() != values.size()) throw Error("the test gave a weight of another size");
    std::ranges::copy(values, weight.begin());
  });
}

void check(const Layer& layer, const Tensor& input, const Shape& shape, const Floats& expected) {
  Stream net;
  net << Input{"x", input.shape()} << layer << Output{"y"};
  for (const std::string& device : built_devices()) {
    const Tensor y = run(net.network(), on_devices({device}), {input})[0];
    CAPTURE(device, y.shape(), floats(y), expected);
    CHECK(relative_error(y, float_tensor(shape, expected)) < 1e-5);
  }
}

}  // namespace

TEST_CASE("a size cannot be given by position") {
  const auto takes_two_numbers = []<class T>(const T&) { return requires { T{7, 1}; }; };
  CHECK(takes_two_numbers(Shape()));
  CHECK_FALSE(takes_two_numbers(Size()));
  CHECK_FALSE(takes_two_numbers(Padding()));
}

TEST_CASE("a convolution keeps height from width, and each side's padding apart") {
  const Tensor x = float_tensor({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6});
  check(Convolution{.channels = 1,
                    .kernel = {.width = 2},
                    .padding = {.top = 1, .right = 1},
                    .weights = holding({1, 10}),
                    .bias = Accessor::constant(100)},
        x, {1, 1, 3, 3}, {100, 100, 100, 121, 132, 103, 154, 165, 106});
  check(Convolution{.channels = 1,
                    .kernel = {.height = 2},
                    .stride = {.width = 2},
                    .padding = {.left = 2},
                    .weights = holding({1, 10})},
        x, {1, 1, 1, 3}, {0, 41, 63});
  check(Convolution{.channels = 1,
                    .kernel = {.width = 2},
                    .dilation = {.width = 2},
                    .weights = holding({1, 10})},
        x, {1, 1, 2, 1}, {31, 64});
}

TEST_CASE("groups and the depth multiplier") {
  check(Convolution{.channels = 2, .groups = 2, .weights = holding({1, 2, 3, 4})},
        float_tensor({1, 4, 1, 1}, {1, 10, 100, 1000}), {1, 2, 1, 1}, {21, 4300});
  check(DepthwiseConvolution{.multiplier = 2, .weights = holding({1, 2, 3, 4})},
        float_tensor({1, 2, 1, 1}, {1, 10}), {1, 4, 1, 1}, {1, 2, 30, 40});
}

TEST_CASE("a fully connected layer reads a map in C, H, W order") {
  check(FullyConnected{"fc", 1, holding({1, 10, 100, 1000}), Accessor::constant(0.5)},
        float_tensor({2, 2, 1, 2}, {1, 2, 3, 4, 0, 0, 1, 0}), {2, 1}, {4321.5, 100.5});
}

TEST_CASE("batch norm's gamma and beta are each optional") {
  const Tensor x = float_tensor({1, 2, 1, 1}, {3, 8});
  BatchNormalization norm{.mean = holding({1, 2}), .variance = holding({3, 8}), .epsilon = 1};
  check(norm, x, x.shape(), {1, 2});
  norm.beta = holding({10, 20});
  check(norm, x, x.shape(), {11, 22});
  norm.gamma = holding({2, 3});
  check(norm, x, x.shape(), {12, 26});
}

TEST_CASE("activations") {
  const auto activation = [](const Activation& layer, float (*function)(float),
                             Floats x = {-4, -0.5, 0, 1, 7}) {
    CAPTURE(layer.function);
    const Tensor input = float_tensor({1, std::ssize(x)}, x);
    std::ranges::transform(x, x.begin(), function);
    check(layer, input, input.shape(), x);
  };
  using enum Function;
  activation({"", kRelu}, [](float x) { return std::max(x, 0.F); });
  activation({"", kBoundedRelu, 6}, [](float x) { return std::clamp(x, 0.F, 6.F); });
  activation({"", kLowerUpperBoundedRelu, 2, -1}, [](float x) { return std::clamp(x, -1.F, 2.F); });
  activation({"", kLeakyRelu, 0.25}, [](float x) { return std::max(x, x / 4); });
  activation({"", kLogistic}, [](float x) { return 1 / (1 + std::exp(-x)); });
  activation({"", kTanh}, [](float x) { return std::tanh(x); });
  activation({"", kTanh, 3, 0.5}, [](float x) { return 3 * std::tanh(x / 2); });
  activation({"", kSoftRelu}, [](float x) { return std::log1p(std::exp(x)); });
  activation({"", kElu, 2}, [](float x) { return x < 0 ? 2 * std::expm1(x) : x; });
  activation({"", kAbs}, [](float x) { return std::abs(x); });
  activation({"", kSquare}, [](float x) { return x * x; });
  activation({"", kSqrt}, [](float x) { return std::sqrt(x); }, {0, 2, 9});
  activation({"", kLinear, 2, 3}, [](float x) { return 2 * x + 3; });
  activation({"", kLinear, 1}, [](float x) { return x; });
  activation({"", kHardSwish}, [](float x) { return x * std::clamp(x + 3, 0.F, 6.F) / 6; });
  activation({"", kSwish, 2}, [](float x) { return x / (1 + std::exp(-2 * x)); });
  activation({"", kGelu}, [](float x) { return x * (1 + std::erf(x / std::sqrt(2.F))) / 2; });
}

TEST_CASE("pooling") {
  const Tensor x = float_tensor({1, 1, 1, 3}, {-3, -4, -12});
  const auto pairs = [](Pool type, Padding padding, Rounding rounding, bool exclude_padding) {
    return Pooling{"", type, {.width = 2}, {.width = 2}, padding, rounding, exclude_padding};
  };
  const Shape two{1, 1, 1, 2};
  check(pairs(Pool::kMax, {.left = 1}, Rounding::kFloor, false), x, two, {-3, -4});
  check(pairs(Pool::kAverage, {.left = 1}, Rounding::kFloor, false), x, two, {-1.5, -8});
  check(pairs(Pool::kAverage, {.left = 1}, Rounding::kFloor, true), x, two, {-3, -8});
  check(pairs(Pool::kAverage, {}, Rounding::kFloor, false), x, {1, 1, 1, 1}, {-3.5});
  check(pairs(Pool::kAverage, {}, Rounding::kCeil, false), x, two, {-3.5, -12});
  check(pairs(Pool::kL2, {}, Rounding::kCeil, false), x, two, {std::sqrt(12.5F), 12});
  check(GlobalPooling{"", Pool::kMax}, x, {1, 1, 1, 1}, {-3});
  check(GlobalPooling{"", Pool::kAverage}, x, {1, 1, 1, 1}, {-19.F / 3});
  check(GlobalPooling{"", Pool::kL2}, x, {1, 1, 1, 1}, {13 / std::sqrt(3.F)});
}

TEST_CASE("local response normalisation over each region") {
  const Region region = GENERATE(Region::kAcrossChannels, Region::kWithinRow, Region::kWithinMap);
  const Tensor input = random_tensor({1, 4, 4, 4}, 1, -255, 255);
  const Floats x = floats(input);
  Floats expected(x.size());
  for (int i = 0; i < 64; ++i) {
    double sum = 0;
    for (int j = 0; j < 64; ++j) {
      const int channels = std::abs(i / 16 - j / 16);
      const int rows = std::abs(i / 4 % 4 - j / 4 % 4);
      const int columns = std::abs(i % 4 - j % 4);
      if (channels <= (region == Region::kAcrossChannels) &&
          rows <= (region == Region::kWithinMap) && columns <= (region != Region::kAcrossChannels))
        sum += x[j] * x[j];
    }
    expected[i] = x[i] / std::pow(2 + 1e-3 * sum / (region == Region::kWithinMap ? 9 : 3), 0.75);
  }
  check(LocalResponseNormalization{"", region, 3, 1e-3F, 0.75, 2}, input, input.shape(), expected);
}

TEST_CASE("flatten, reshape and softmax") {
  const Floats values{0, std::log(2.F), std::log(3.F), 0};
  const Tensor x = float_tensor({2, 2, 1, 1}, values);
  check(Flatten{}, x, {2, 2}, values);
  check(Reshape{"", {0, 1, -1}}, x, {2, 1, 2}, values);
  check(Softmax{.beta = 2}, x, x.shape(), {0.2, 0.8, 0.9, 0.1});
}
