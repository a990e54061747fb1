// NaN, infinities, tails, long sums and integer casts, with answers worked out by hand.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "support/catch.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

using graph::Attributes;
using graph::ValueId;
using Floats = std::vector<float>;

/// Calls check(outputs) for each device, and for each instruction set of the CPU.
template <class Check>
void on_every_device(const Network& network, const std::vector<Tensor>& inputs, Check check,
                     const std::vector<std::string>& others = {}) {
  for (const std::string& device : built_devices()) {
    CAPTURE(device);
    Config config = on_devices({device});
    if (device != "reference")
      config.devices.insert(config.devices.end(), others.begin(), others.end());
    check(run(network, config, inputs));
#if defined(__x86_64__)
    if (device != "cpu") continue;
    for (const char* isa : {"avx2", "sse2"}) {
      CAPTURE(isa);
      config.plugins["cpu"].options["isa"] = isa;
      check(run(network, config, inputs));
    }
#endif
  }
}

void expect_floats(const Tensor& actual, const Floats& expected, double tolerance = 1e-5) {
  const Floats values = floats(actual);
  REQUIRE(values.size() == expected.size());
  const auto agree = [=](float value, float wanted) {
    if (std::isnan(wanted)) return std::isnan(value);
    if (std::isinf(wanted)) return value == wanted;
    return std::abs(value - wanted) <= tolerance * std::abs(wanted);
  };
  const auto [value, wanted] = std::ranges::mismatch(values, expected, agree);
  if (value != values.end()) {
    FAIL_CHECK("element " << value - values.begin() << " is " << *value << ", not " << *wanted);
  }
}

Tensor filled(const Shape& shape, float value) {
  Tensor tensor(DataType::kFloat32, shape);
  std::ranges::fill(tensor.values<float>(), value);
  return tensor;
}

template <class T>
Tensor list_of(const std::vector<T>& values) {
  Tensor tensor(data_type_of<T>(), {std::ssize(values)});
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

TEST_CASE("a NaN anywhere in a window is its maximum, and stays through a Relu") {
  // The wider image takes the CPU's kernels for blocks of outputs.
  const std::int64_t width = GENERATE(4, 20);
  const std::int64_t kernel = GENERATE(2, 3);
  constexpr std::int64_t kChannels = 18;
  const std::int64_t outputs = (width - kernel) / 2 + 1;
  Tensor image = filled({1, kChannels, kernel, width}, 1);
  Floats expected(kChannels * outputs, 1);
  // Each channel has one NaN, at another tap of the first window.
  for (std::int64_t channel = 0; channel < kChannels; ++channel) {
    const std::int64_t row = channel / kernel % kernel;
    const std::int64_t column = channel % kernel;
    image.values<float>()[(channel * kernel + row) * width + column] = NAN;
    expected[channel * outputs] = NAN;
    if (column == 2 && outputs > 1) expected[channel * outputs + 1] = NAN;
  }
  GraphMaker maker;
  const ValueId pooled =
      maker.op("MaxPool", {maker.input(image.shape())},
               {{"kernel_shape", graph::Ints{kernel, kernel}}, {"strides", graph::Ints{2, 2}}});
  on_every_device(maker.finish({maker.op("Relu", {pooled})}), {image},
                  [&](const auto& results) { expect_floats(results[0], expected); });
}

TEST_CASE("minima, maxima and clamps keep a NaN on either side") {
  GraphMaker maker;
  const ValueId a = maker.input({4, 1});
  const ValueId b = maker.input({4, 1});
  const ValueId both = maker.op("Concat", {a, b}, {{"axis", 1}});
  const Network network = maker.finish(
      {maker.op("Max", {a, b}), maker.op("ReduceMax", {both}, {{"axis", 1}}),
       maker.op("Min", {a, b}), maker.op("ReduceMin", {both}, {{"axis", 1}}),
       maker.op("Clip", {a}, {{"min", 0.F}, {"max", 2.F}}), maker.op("HardSigmoid", {a})});
  const std::vector<Tensor> inputs{float_tensor({4, 1}, {NAN, 5, -INFINITY, 3}),
                                   float_tensor({4, 1}, {1, NAN, -INFINITY, 4})};
  on_every_device(network, inputs, [](const auto& results) {
    for (const int i : {0, 1}) expect_floats(results[i], {NAN, NAN, -INFINITY, 4});
    for (const int i : {2, 3}) expect_floats(results[i], {NAN, NAN, -INFINITY, 3});
    expect_floats(results[4], {NAN, 2, 0, 2});
    expect_floats(results[5], {NAN, 1, 0, 1});
  });
}

TEST_CASE("the tails of activations are exact") {
  const Floats far{-1e30F, -1e9F, -200, 200, 1e9F, 1e30F};
  const Floats rectified{0, 0, 0, 200, 1e9F, 1e30F};
  GraphMaker maker;
  const ValueId x = maker.input({6});
  const Network network = maker.finish(
      {maker.op("Gelu", {x}), maker.op("Gelu", {x}, {{"approximate", std::string("tanh")}}),
       maker.op("Softplus", {x}), maker.op("HardSwish", {x}),
       maker.op("Mul", {x, maker.op("Sigmoid", {x})}), maker.op("Tanh", {x}), maker.op("Erf", {x}),
       maker.op("Elu", {x})});
  on_every_device(network, {float_tensor({6}, far)}, [&](const auto& results) {
    for (const int i : {0, 1, 2, 3, 4}) expect_floats(results[i], rectified, 0);
    for (const int i : {5, 6}) expect_floats(results[i], {-1, -1, -1, 1, 1, 1}, 0);
    expect_floats(results[7], {-1, -1, -1, 200, 1e9F, 1e30F}, 0);
  });
}

TEST_CASE("with a beta of 0, Gemm's third input does not count") {
  GraphMaker maker;
  const ValueId a = maker.input({1, 2});
  const ValueId b = maker.constant(float_tensor({2, 2}, {1, 2, 3, 4}));
  const Network network =
      maker.finish({maker.op("Gemm", {a, b, maker.input({2})}, {{"beta", 0.F}})});
  on_every_device(network, {float_tensor({1, 2}, {1, 1}), float_tensor({2}, {NAN, INFINITY})},
                  [](const auto& results) { expect_floats(results[0], {4, 6}); });
}

TEST_CASE("no row of a product depends on another", "[large]") {
  // The batch is the middle axis, as PyTorch's attention layer exports it.
  const Shape shape{99, 4, 384};
  GraphMaker maker;
  const Network network =
      maker.finish({maker.op("MatMul", {maker.input(shape), maker.random_constant({384, 384})})});
  const float disturbance = GENERATE(NAN, 1e5F);
  const Tensor calm = random_tensor(shape, 1);
  Tensor disturbed = random_tensor(shape, 1);
  const auto is_first_member = [](std::size_t element) { return element / 384 % 4 == 0; };
  for (std::size_t i = 0; i < disturbed.values<float>().size(); ++i) {
    if (is_first_member(i)) disturbed.values<float>()[i] *= disturbance;
  }
  for (const std::string& device : built_devices()) {
    CAPTURE(device, disturbance);
    const Model model = Runtime(on_devices({device})).load(network);
    const Floats before = floats(model.run({calm})[0]);
    const Floats after = floats(model.run({disturbed})[0]);
    std::size_t misplaced_changes = 0;
    for (std::size_t i = 0; i < before.size(); ++i) {
      misplaced_changes += (before[i] != after[i]) != is_first_member(i);
    }
    CHECK(misplaced_changes == 0);
  }
}

/// Every kind of sum over a square image of one value.
void check_long_sums(std::int64_t side, float value) {
  CAPTURE(side, value);
  const std::int64_t count = side * side;
  GraphMaker maker;
  const ValueId image = maker.input({1, 1, side, side});
  const ValueId row = maker.op("Reshape", {image}, {{"shape", graph::Ints{1, count}}});
  const Network network = maker.finish(
      {maker.op("AveragePool", {image}, {{"kernel_shape", graph::Ints{side, side}}}),
       maker.op("ReduceMean", {row}, {{"axis", 1}}), maker.op("ReduceSum", {row}, {{"axis", 1}})});
  on_every_device(network, {filled({1, 1, side, side}, value)}, [&](const auto& results) {
    expect_floats(results[0], {value});
    expect_floats(results[1], {value});
    expect_floats(results[2], {value * static_cast<float>(count)});
  });
}

TEST_CASE("sums of 25,600 terms do not drift, and keep an infinity") {
  check_long_sums(160, GENERATE(0.7F, INFINITY));
}

TEST_CASE("sums of millions of terms do not drift", "[large]") {
  check_long_sums(1024, 0.7F);
  check_long_sums(2800, 0.1F);
}

TEST_CASE("normalisations over a million elements do not drift", "[large]") {
  constexpr std::int64_t kCount = 1 << 20;
  const auto alternating = [](float even, float odd) {
    Floats values(kCount, even);
    for (std::int64_t i = 1; i < kCount; i += 2) values[i] = odd;
    return values;
  };
  GraphMaker maker;
  const ValueId x = maker.input({1, kCount});
  const Network network = maker.finish(
      {maker.op("LayerNormalization", {x}, {{"epsilon", 0.F}}), maker.op("Softmax", {x})});
  const double ratio = std::exp(double{0.7F} - double{1.3F});
  const double share = 2 / (kCount * (1 + ratio));
  on_every_device(
      network, {float_tensor({1, kCount}, alternating(0.7F, 1.3F))}, [&](const auto& results) {
        expect_floats(results[0], alternating(-1, 1));
        expect_floats(results[1],
                      alternating(static_cast<float>(share * ratio), static_cast<float>(share)));
      });
}

TEST_CASE("a cast between integers keeps the low bits") {
  constexpr std::int64_t kTwoTo32 = std::int64_t{1} << 32;
  GraphMaker maker;
  const ValueId narrow = maker.graph.add_input("narrow", DataType::kInt32, {3});
  const ValueId wide = maker.graph.add_input("wide", DataType::kInt64, {3});
  const auto cast = [&](ValueId x, DataType type) {
    return maker.op("Cast", {x}, {{"to", static_cast<std::int64_t>(type)}});
  };
  const Network network = maker.finish(
      {cast(narrow, DataType::kUint8), cast(narrow, DataType::kInt8), cast(wide, DataType::kInt32),
       cast(wide, DataType::kUint64), cast(narrow, DataType::kBool)});
  const std::vector<Tensor> inputs{list_of<std::int32_t>({300, -1, 256}),
                                   list_of<std::int64_t>({kTwoTo32 + 5, kTwoTo32 / 2, -1})};
  const auto check = [](const std::vector<Tensor>& results) {
    CHECK(floats(results[0]) == Floats{44, 255, 0});
    CHECK(floats(results[1]) == Floats{44, -1, 0});
    CHECK(values_of<std::int32_t>(results[2]) == std::vector<std::int32_t>{5, INT32_MIN, -1});
    CHECK(results[3].values<std::uint64_t>()[2] == UINT64_MAX);
    CHECK(floats(results[4]) == Floats{1, 1, 1});
  };
  on_every_device(network, inputs, check, {"reference"});
}

TEST_CASE("TopK ranks as a stable sort does") {
  const bool largest = GENERATE(false, true);
  const std::int64_t k = GENERATE(1, 7, 150, 400);
  CAPTURE(largest, k);
  const Floats choices{-INFINITY, -2.5F, -0.F, 0, 1e-40F, 1, 3, INFINITY, NAN};
  std::mt19937 engine(k);
  Floats line(400);
  for (float& value : line) value = choices[engine() % choices.size()];
  const auto is_below = [](float a, float b) { return std::isnan(b) ? !std::isnan(a) : a < b; };
  std::vector<std::int64_t> order(line.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) {
    return largest ? is_below(line[b], line[a]) : is_below(line[a], line[b]);
  });
  order.resize(k);
  GraphMaker maker;
  const Network network = maker.finish({maker.op(
      "TopK", {maker.input({400})}, {{"axis", 0}, {"k", k}, {"largest", largest ? 1 : 0}})});
  CHECK(values_of<std::int64_t>(
            run(network, on_devices({"reference"}), {float_tensor({400}, line)})[0]) == order);
}

TEST_CASE("TopK tells apart integers that are one double") {
  constexpr std::int64_t kLarge = std::int64_t{1} << 60;
  GraphMaker maker;
  const ValueId x = maker.graph.add_input("x", DataType::kInt64, {4});
  const Network network = maker.finish({maker.op("TopK", {x}, {{"axis", 0}, {"k", 4}})});
  const Tensor input = list_of<std::int64_t>({kLarge, -kLarge - 1, kLarge + 1, -kLarge});
  CHECK(values_of<std::int64_t>(run(network, on_devices({"reference"}), {input})[0]) ==
        std::vector<std::int64_t>{2, 0, 3, 1});
}

}  // namespace
}  // namespace tandem::test
