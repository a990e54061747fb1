// Seeded random graphs that pass between 8 bits and floats, as a quantised transformer does.
#include <algorithm>
#include <cmath>
#include <random>
#include <tandem/profile.hpp>

#include "base/elements.hpp"
#include "helpers.hpp"

namespace tandem::test {
namespace {

using graph::ValueId;

class ConversionMaker {
 public:
  explicit ConversionMaker(std::uint32_t seed) : engine_(seed) {}

  /// Four products, with an activation, a normalisation and attention between them.
  Network block() {
    ValueId x = g_.op("Gelu", {linear(quantised(g_.input({2, 1, 9, 16})))});
    x = g_.op("LayerNormalization", {linear(quantised(x)), g_.random_constant({16})});
    x = linear(quantised(x));
    return g_.finish({linear(quantised(g_.op("Attention", {x, x, x}, {{"scale", 0.25F}})))});
  }

  /// Each output has a dequantised product, one kind of float layer, and a Quantize.
  Network branches() {
    const Shape shape{2, 5 + pick(9), 16};
    const ValueId bytes = quantised(g_.input(shape));
    const auto term = [&] { return g_.op("Add", {linear(bytes), g_.random_constant({16})}); };
    const auto heads = [&] { return g_.op("Reshape", {term()}, {{"shape", Ints{2, 1, -1, 16}}}); };
    const ValueId residual = g_.op("Add", {term(), term()});
    const ValueId image =
        g_.op("Transpose", {g_.op("Reshape", {bytes}, {{"shape", Ints{1, 2, -1, 16}}})},
              {{"perm", Ints{0, 3, 1, 2}}});
    const ValueId filtered = dequantised(
        sums("QConv", image, {16, 1, 3, 3}, {{"group", 16}, {"pads", Ints(4, 1)}}), {16, 1, 1});
    return g_.finish(
        {quantised(g_.op(pick(2) == 0 ? "Gelu" : "Relu", {term()})), quantised(residual),
         quantised(g_.op("LayerNormalization",
                         {term(), g_.random_constant({16}), g_.random_constant({16})})),
         quantised(g_.op("Attention", {heads(), heads(), heads()}, {{"scale", 0.25F}})),
         quantised(g_.op("Mul", {linear(bytes), linear(bytes)})), quantised(filtered)});
  }

 private:
  std::int64_t pick(std::uint32_t count) { return static_cast<std::int64_t>(engine_() % count); }

  ValueId quantised(ValueId x) {
    const DataType type = pick(2) == 0 ? DataType::kInt8 : DataType::kUint8;
    return g_.op("Quantize", {x},
                 {{"scale", std::vector{0.011F}},
                  {"zero", Ints{pick(9) + (type == DataType::kUint8 ? 120 : 0)}},
                  {"to", static_cast<std::int64_t>(type)}});
  }

  ValueId sums(const std::string& op, ValueId x, const Shape& shape, graph::Attributes attributes) {
    const Tensor weights = random_tensor(shape, engine_(), -128, 127).converted(DataType::kInt8);
    const std::int64_t zero = g_.graph.values[x].type == DataType::kUint8 ? 124 : 4;
    attributes.insert({{"x_zero", zero},
                       {"w_zero", Ints(16, 0)},
                       {"to", static_cast<std::int64_t>(DataType::kInt32)}});
    return g_.op(op, {x, g_.constant(weights)}, attributes);
  }

  ValueId dequantised(ValueId x, const Shape& channels) {
    x = g_.op("Cast", {x}, {{"to", static_cast<std::int64_t>(DataType::kFloat32)}});
    return g_.op("Mul", {x, g_.random_constant(pick(3) == 0 ? Shape{} : channels, 3e-5F, 6e-5F)});
  }

  ValueId linear(ValueId x) { return dequantised(sums("QMatMul", x, {16, 16}, {}), {16}); }

  std::mt19937 engine_;
  GraphMaker g_;
};

/// Rounding the floats can move a result by one step.
void check_conversions(const Config& config, std::uint32_t seed) {
  CAPTURE(seed);
  const Network network = ConversionMaker(seed).branches();
  const std::vector<Tensor> inputs = random_inputs(network);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = run(network, config, inputs);
  for (std::size_t output = 0; output < expected.size(); ++output) {
    CAPTURE(output);
    const std::vector<float> right = floats(expected[output]);
    std::vector<float> errors = floats(actual[output]);
    for (std::size_t i = 0; i < right.size(); ++i) errors[i] = std::abs(errors[i] - right[i]);
    REQUIRE(std::ranges::max(right) - std::ranges::min(right) > 20);
    CHECK(std::ranges::max(errors) <= 1);
    const std::ptrdiff_t most =
        std::ssize(right) / (config.precision == Precision::kFloat16 ? 20 : 100);
    CHECK(std::ranges::count(errors, 1.F) <= most);
  }
}

}  // namespace

TEST_CASE("conversions between 8 bits and floats join their neighbours", "[large]") {
  for (const std::uint32_t seed : {1, 2}) check_conversions(on_gpu(), seed);
  const Network block = ConversionMaker(4).block();
  const Model model = Runtime(on_gpu({{"chain", "false"}})).load(block);
  const auto is_launch = [](const StepProfile& step) { return !step.method.ends_with("loads"); };
  // The first quantises the input.
  CHECK(std::ranges::count_if(profile(model, random_inputs(block)), is_launch) == 7);
}

TEST_CASE("a chain dequantises to halves", "[large][coherent][vulkan]") {
  SKIP_UNLESS(has_coherent_groups(), "work-groups of the device cannot read each other's results");
  check_conversions(
      on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}, {"matrices", "false"}},
             Precision::kFloat16),
      4);
}

}  // namespace tandem::test
