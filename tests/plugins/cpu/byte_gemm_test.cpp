// The 8-bit GEMMs are exact, wherever the numbers lie.
#include <algorithm>
#include <array>
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// Runs a QConv with int32 sums, compares them with the reference's, and gives its method on AVX2.
std::string exact_method(const Tensor& image, const Tensor& weights, graph::Attributes attributes,
                         unsigned threads) {
  GraphMaker maker;
  attributes["to"] = static_cast<std::int64_t>(DataType::kInt32);
  const auto x = maker.graph.add_input("x", image.type(), image.shape());
  const Network network =
      maker.finish({maker.op("QConv", {x, maker.constant(weights)}, attributes)});
  const std::vector inputs{image};
  const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
  std::string method;
  for (const Config& config : each_instruction_set(threads)) {
    const Model model = Runtime(config).load(network);
    std::vector<Tensor> outputs = model.create_outputs();
    const std::string own = Internals::profile(model, inputs, outputs).at(0).method;
    if (config.plugins.at("cpu").options == std::map<std::string, std::string>{{"isa", "avx2"}})
      method = own;
    CHECK(std::ranges::equal(outputs[0].bytes(), expected.bytes()));
  }
  return method;
}

TEST_CASE("an 8-bit GEMM is exact with few outliers, with many, and at the limits of its sums") {
  const std::uint32_t seed = GENERATE(range(0U, 24U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const std::int64_t zero = std::array{0, 20, 33, 128, 250, 255}[seed % 6];
  const std::int64_t side = seed % 5 == 0 ? 2 : 1;
  const std::int64_t groups = seed % 7 == 0 ? 2 : 1;
  const std::int64_t inputs = seed == 1 ? 270 : 16 + below(30);
  const std::int64_t columns = groups * (24 + below(12));
  // With 64 and 128 around the centre, many sums are just within their limit, or just beyond it.
  const int spread = std::array{20, 64, 128, 255}[seed / 6];
  Tensor image(DataType::kUint8, {1, groups * inputs, 1 + below(3), 2 + below(5)});
  for (std::uint8_t& x : image.values<std::uint8_t>()) {
    const std::int64_t near = zero + below(2 * spread + 1) - spread;
    x = below(40) == 0 ? 255 * below(2) : std::clamp<std::int64_t>(near, 0, 255);
  }
  // The first two columns have the weights that make the largest sums.
  Tensor weights(DataType::kInt8, {columns, inputs, 1, side});
  const auto numbers = weights.values<std::int8_t>();
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) {
    const std::int64_t column = i / (inputs * side);
    // NEON has a faster loop for the panels without -128.
    const std::int64_t other = below(255) - 127;
    numbers[i] = static_cast<std::int8_t>(column == 0 ? -128 : column == 1 ? 127 : other);
  }
  [[maybe_unused]] const std::string method =
      exact_method(image, weights,
                   {{"x_zero", zero},
                    {"w_zero", graph::Ints(columns, below(2) * -11)},
                    {"group", groups},
                    {"pads", graph::Ints{0, side - 1, 0, 0}}},
                   1 + seed % 3);
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) CHECK_THAT(method, contains("8-bit outlier gemm"));
#endif
}

TEST_CASE("narrow groups in 8 bits share a vector, and ignore each other's channels") {
  const std::uint32_t seed = GENERATE(range(0U, 6U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::int64_t groups = std::array{2, 8, 12}[seed % 3];
  const std::int64_t inputs = 2 + seed % 4;
  const std::int64_t columns = groups * (1 + seed % 4);
  Tensor image(DataType::kUint8, {1, groups * inputs, 3, 4});
  Tensor weights(DataType::kInt8, {columns, inputs, 3, 3});
  for (Tensor* tensor : {&image, &weights}) {
    for (std::byte& byte : tensor->bytes()) byte = static_cast<std::byte>(random());
  }
  exact_method(image, weights,
               {{"x_zero", std::int64_t{77}},
                {"w_zero", graph::Ints(columns, seed < 3 ? 0 : 5)},
                {"group", groups},
                {"pads", graph::Ints(4, 1)}},
               2);
}

}  // namespace
}  // namespace tandem::test
