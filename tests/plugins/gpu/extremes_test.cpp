// NaNs, infinities, and the ends of each type's range.
#include "extremes.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace tandem::test {
namespace {

constexpr float kEndless = std::numeric_limits<float>::infinity();

std::vector<float> numbers_of_every_size() {
  std::vector<float> numbers{NAN, 0};
  for (const float x :
       {1e-30F, 1e-10F, 1e-4F, 0.3F,  0.9999F, 1.F,  1.0001F, 2.F,   3.5F,  5.F,     8.F,
        12.F,   20.F,   80.F,  88.5F, 200.F,   1e4F, 1e9F,    1e20F, 3e38F, kEndless}) {
    numbers.insert(numbers.end(), {x, -x});
  }
  return numbers;
}

void check_elements(const Runtime& runtime, const Network& network,
                    const std::vector<Tensor>& inputs, double tolerance, double floor) {
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = runtime.load(network).run(inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("output " << i);
    check_each(actual[i], expected[i], tolerance, floor);
  }
}

template <class To, class From>
std::vector<To> cast_on_gpu(DataType to, DataType from, const std::vector<From>& values) {
  GraphMaker g;
  Tensor input(from, {std::ssize(values)});
  std::ranges::copy(values, input.values<From>().begin());
  const auto x = g.graph.add_input("x", from, input.shape());
  const Network network = g.finish({g.op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}})});
  const Tensor output = run(network, on_gpu(), {input})[0];
  return {output.values<To>().begin(), output.values<To>().end()};
}

}  // namespace

TEST_CASE("a cast between integers wraps around, and one from a float stops at the limits") {
  using enum DataType;
  using Bytes = std::vector<std::uint8_t>;
  using Words = std::vector<std::int32_t>;
  CHECK(cast_on_gpu<std::uint8_t>(kUint8, kInt32, Words{300, -1}) == Bytes{44, 255});
  CHECK(cast_on_gpu<std::int8_t>(kInt8, kUint8, Bytes{200, 7}) == std::vector<std::int8_t>{-56, 7});
  CHECK(cast_on_gpu<std::int32_t>(kInt32, kInt64, Ints{(1LL << 32) + 5, 1LL << 31}) ==
        Words{5, INT32_MIN});
  CHECK(cast_on_gpu<std::uint8_t>(kUint8, kFloat32, std::vector{300.F, -1.F}) == Bytes{255, 0});
  CHECK(cast_on_gpu<std::int32_t>(kInt32, kFloat32, std::vector{3e9F, -3e9F}) ==
        Words{INT32_MAX, INT32_MIN});
}

TEST_CASE("every function is right at every size, alone and in a product's epilogue", "[large]") {
  const Runtime runtime(on_gpu());
  const std::vector<float> numbers = numbers_of_every_size();
  const Shape shape{1, 1, 1, std::ssize(numbers)};
  const auto check = [&](const std::string& op, const graph::Attributes& attributes, double floor) {
    INFO(op);
    GraphMaker g;
    const auto x = g.input(shape);
    const auto product = g.op("Conv", {x, g.constant(float_tensor({1, 1, 1, 1}, {1}))});
    const auto function = [&](graph::ValueId y) {
      return op == "Swish" ? g.op("Mul", {y, g.op("Sigmoid", {y})}) : g.op(op, {y}, attributes);
    };
    check_elements(runtime, g.finish({function(x), function(product)}),
                   {float_tensor(shape, numbers)}, 2e-5, floor);
  };
  for (const char* op :
       {"Relu", "LeakyRelu", "Elu", "Sigmoid", "Swish", "HardSigmoid", "HardSwish", "Tanh",
        "Softplus", "Gelu", "Erf", "Exp", "Log", "Sqrt", "Sign", "Abs", "Neg", "Round"}) {
    check(op, {}, 1e-35);
  }
  check("Clip", {{"min", -2.F}, {"max", 6.F}}, 0);
  // The reference adds 1 to a tanh in double precision.
  check("Gelu", {{"approximate", "tanh"}}, 1e-14);
}

TEST_CASE("arithmetic on two operands is right at every size", "[large]") {
  const Runtime runtime(on_gpu());
  const std::vector<float> numbers = numbers_of_every_size();
  const std::int64_t count = std::ssize(numbers);
  for (const char* op : {"Pow", "Div", "Max", "Min", "PRelu"}) {
    INFO(op);
    GraphMaker g;
    const auto a = g.op("Expand", {g.input({count, 1})}, {{"shape", Ints{count, count}}});
    check_elements(runtime, g.finish({g.op(op, {a, g.input({count})})}),
                   {float_tensor({count, 1}, numbers), float_tensor({count}, numbers)}, 2e-5,
                   1e-37);
  }
}

TEST_CASE("quotients, roots and powers that are whole numbers are exact") {
  const Runtime runtime(on_gpu());
  std::vector<float> a;
  std::vector<float> b;
  std::vector<float> products;
  for (int i = 0; i < 200 * 200; ++i) {
    a.push_back(static_cast<float>(i % 200 + 1));
    b.push_back(static_cast<float>(i % 199 + 1));
    products.push_back(a.back() * b.back());
  }
  GraphMaker g;
  const Shape shape{std::ssize(a)};
  const auto x = g.input(shape);
  const auto power = [&](float n) { return g.op("Pow", {x, g.constant(float_tensor({}, {n}))}); };
  check_elements(runtime,
                 g.finish({g.op("Div", {g.input(shape), x}), g.op("Sqrt", {power(2)}), power(3)}),
                 {float_tensor(shape, b), float_tensor(shape, products)}, 0, 0);
}

TEST_CASE("a window with a NaN gives NaN, and one of -inf gives -inf", "[large]") {
  for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
    const Runtime runtime(on_gpu({}, precision));
    // The last is taken in two stages.
    for (const std::int64_t side : {2, 3, 7, 91}) {
      INFO("side " << side);
      GraphMaker g;
      const Shape shape{1, 4, side, side};
      const auto x = g.input(shape);
      const auto doubled = g.op("Conv", {x, g.constant(float_tensor({4, 1, 1, 1}, {2, 2, 2, 2}))},
                                {{"group", std::int64_t{4}}});
      const auto pool = [&](graph::ValueId y) {
        return g.op("MaxPool", {y}, {{"kernel_shape", Ints{side, side}}});
      };
      const std::int64_t area = side * side;
      std::vector<float> pixels(4 * area, 1);
      pixels[0] = pixels[2 * area - 1] = NAN;
      std::fill_n(pixels.begin() + 2 * area, area, -kEndless);
      const std::vector<Tensor> outputs =
          runtime.load(g.finish({pool(x), pool(doubled)})).run({float_tensor(shape, pixels)});
      check_each(outputs[0], float_tensor({1, 4, 1, 1}, {NAN, NAN, -kEndless, 1}), 0);
      check_each(outputs[1], float_tensor({1, 4, 1, 1}, {NAN, NAN, -kEndless, 2}), 0);
    }
  }
}

TEST_CASE("a NaN or an infinity passes through a reduction and a softmax", "[large]") {
  const Runtime runtime(on_gpu());
  for (const std::int64_t length : {3, 300, 20'000}) {
    INFO("length " << length);
    GraphMaker g;
    const auto x = g.input({4, length});
    std::vector<graph::ValueId> outputs;
    for (const char* op : {"ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean", "Softmax"}) {
      outputs.push_back(g.op(op, {x}, {{"axis", std::int64_t{1}}}));
    }
    Tensor rows = random_tensor({4, length}, 1, 0, 1);
    const std::span<float> values = rows.values<float>();
    values[0] = values[2 * length - 1] = NAN;
    values[2 * length] = kEndless;
    values[3 * length] = -kEndless;
    check_elements(runtime, g.finish(outputs), {rows}, 1e-5, 0);
  }
}

TEST_CASE("a NaN stays in its own row of a product", "[large]") {
  for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
    GraphMaker g;
    // Five terms a row are padded to eight, where the next row would begin.
    const auto x = g.input({2, 3, 5});
    const auto rows = g.op("Reshape", {g.op("Abs", {x})}, {{"shape", Ints{6, 5}}});
    const auto not_a_number = g.constant(float_tensor({3}, {NAN, kEndless, 1}));
    const auto scaled =
        g.op("Gemm", {rows, g.random_constant({5, 3}), not_a_number}, {{"beta", 0.F}});
    const Network network = g.finish({g.op("MatMul", {x, g.input({2, 5, 7})}), scaled});
    const std::vector<float> results =
        floats(run(network, on_gpu({}, precision), random_inputs(network))[1]);
    CHECK(std::ranges::all_of(results, [](float y) { return std::isfinite(y); }));
    check_nans(network, on_gpu({}, precision));
  }
}

}  // namespace tandem::test
