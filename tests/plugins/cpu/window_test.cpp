// The steps for convolutions, products and reductions that leave the plain GEMM's path.
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// Draws its sizes from a seed, and checks the finished graph with each instruction set.
struct RandomWindows {
  explicit RandomWindows(std::uint32_t seed) : random(seed) {}

  std::int64_t below(int count) { return static_cast<std::int64_t>(random() % count); }

  /// In channels-last order.
  graph::ValueId image(std::int64_t channels, std::int64_t height, std::int64_t width) {
    return maker.op("Transpose", {maker.input({1 + below(2), height, width, channels})},
                    {{"perm", graph::Ints{0, 3, 1, 2}}});
  }

  void check(graph::ValueId y, const std::string& method) {
    const Network network = maker.finish({y});
    const std::vector<Tensor> inputs = random_inputs(network);
    const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
    for (const Config& config : each_instruction_set(1 + below(3))) {
      const Model model = Runtime(config).load(network);
      std::vector<Tensor> outputs = model.create_outputs();
      std::string methods;
      for (const StepProfile& step : Internals::profile(model, inputs, outputs))
        methods += step.method;
      CHECK_THAT(methods, contains(method));
      CHECK(relative_error(outputs[0], expected) < 1e-5);
    }
  }

  std::mt19937 random;
  GraphMaker maker;
};

TEST_CASE("a convolution that is mostly padding goes tap by tap") {
  const std::uint32_t seed = GENERATE(range(0U, 10U));
  CAPTURE(seed);
  RandomWindows g(seed);
  const std::int64_t stride = 1 + g.below(2);
  const std::int64_t rate = 4 + g.below(14);
  const auto x = g.image(32 + g.below(3), 1 + g.below(5), 8 * stride + g.below(3));
  auto y = g.maker.conv(x, 1 + g.below(seed % 2 == 0 ? 20 : 70), 3, 3,
                        {{"strides", graph::Ints{stride, stride}},
                         {"dilations", graph::Ints{rate, rate}},
                         {"pads", graph::Ints{rate, rate, rate + g.below(3), rate}}});
  if (g.below(2) == 0) y = g.maker.op("Add", {y, g.maker.input(g.maker.shape(y))});
  g.check(g.maker.op(g.below(2) == 0 ? "Relu" : "Gelu", {y}), "by taps");
}

TEST_CASE("narrow groups slide like a depthwise convolution") {
  const std::uint32_t seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  RandomWindows g(seed);
  const std::int64_t group = 2 << seed % 3;
  const std::int64_t groups = 2 + g.below(6);
  const std::int64_t stride = 1 + g.below(2);
  const auto x = g.image(group * groups, 3 + g.below(3), 3 + g.below(20));
  const auto y = g.maker.conv(x, group * groups, 3, 3,
                              {{"group", groups},
                               {"strides", graph::Ints{stride, stride}},
                               {"pads", graph::Ints{1, g.below(2), 1, 1}}});
  // Not every instruction set has eight lanes.
  g.check(g.maker.op("Relu", {y}), group == 8 ? "" : "grouped");
}

TEST_CASE("depthwise windows of any size, stride and dilation go in blocks") {
  const std::uint32_t seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  RandomWindows g(seed);
  const std::int64_t channels = 4 + g.below(18);
  const std::int64_t taps = 2 + g.below(12);
  // The first seeds go in phases, with no stride.
  const std::int64_t dilation = seed < 4 ? 2 + g.below(2) : 1 + g.below(2);
  const std::int64_t pad = (taps - 1) * dilation / 2 + 1 + g.below(9);
  const auto y =
      g.maker.conv(g.image(channels, 2, (seed < 4 ? 20 : 7) + g.below(16)), channels, 3, taps,
                   {{"group", channels},
                    {"strides", graph::Ints{1, seed < 4 ? 1 : 1 + g.below(3)}},
                    {"dilations", graph::Ints{1, dilation}},
                    {"pads", graph::Ints{1, pad, 1, pad}}});
  g.check(y, "depthwise");
}

TEST_CASE("an 8-bit convolution by Winograd's algorithm is exact", "[large]") {
  const std::uint32_t seed = GENERATE(range(0U, 8U));
  CAPTURE(seed);
  RandomWindows g(seed);
  // The first has the most channels that the method takes, and the largest sums.
  const bool is_extreme = seed == 0;
  const std::int64_t groups = is_extreme ? 1 : 1 + g.below(2);
  const std::int64_t inputs = is_extreme ? 916 : 16 + 4 * g.below(3);
  const std::int64_t columns = groups * (is_extreme ? 16 : 16 + g.below(12));
  const DataType type = seed % 2 == 0 ? DataType::kUint8 : DataType::kInt8;
  const std::int64_t zero = type == DataType::kUint8 ? 131 : -5;
  std::vector x{Tensor(
      type, {is_extreme ? 1 : 1 + g.below(2), groups * inputs, 13 + g.below(2), 13 + g.below(4)})};
  Tensor weights(DataType::kInt8, {columns, inputs, 3, 3});
  for (std::byte& byte : x[0].bytes())
    byte = static_cast<std::byte>(is_extreme ? 255 : g.below(256));
  for (std::byte& byte : weights.bytes())
    byte = static_cast<std::byte>(is_extreme ? 128 : g.below(256));
  graph::Attributes attributes{
      {"to", static_cast<std::int64_t>(is_extreme ? DataType::kInt32 : type)},
      {"x_zero", zero},
      {"w_zero", graph::Ints(columns, is_extreme ? 127 : g.below(2) * 7)},
      {"group", groups},
      {"pads", graph::Ints{1, g.below(2), g.below(2), 1}}};
  if (!is_extreme) {
    attributes.insert({{"multiplier", std::vector(columns, 5e-4F)},
                       {"y_zero", zero},
                       {"min", zero - 100},
                       {"max", zero + 100}});
  }
  const auto image = g.maker.graph.add_input("x", type, x[0].shape());
  const Network network =
      g.maker.finish({g.maker.op("QConv", {image, g.maker.constant(weights)}, attributes)});
  const Tensor expected = run(network, on_devices({"reference"}), x)[0];
#if defined(__x86_64__)
  const Config config = cpu(1 + seed % 3, {{"isa", "avx2"}});
  const std::string method = __builtin_cpu_supports("avx2") ? "8-bit winograd" : "8-bit gemm";
#else
  const Config config = cpu(1 + seed % 3);
  const std::string method = "8-bit gemm";
#endif
  const Model model = Runtime(config).load(network);
  std::vector<Tensor> outputs = model.create_outputs();
  CHECK_THAT(Internals::profile(model, x, outputs).at(0).method, contains(method));
  CHECK(std::ranges::equal(outputs[0].bytes(), expected.bytes()));
}

TEST_CASE("one or two rows pass over a large matrix in streams") {
  const std::int64_t rows = GENERATE(1, 2);
  RandomWindows g(rows);
  const auto weights = g.maker.random_constant({2067, 67});
  g.check(g.maker.op("MatMul", {g.maker.input({rows, 2067}), weights}), "gemm");
}

TEST_CASE("a reduction over an outer axis transposes nothing") {
  const std::string op = GENERATE("ReduceSum", "ReduceMean", "ReduceMax");
  const std::int64_t axis = GENERATE(2, 3);
  CAPTURE(op, axis);
  RandomWindows g(axis);
  g.check(g.maker.op(op, {g.image(19, 3, 140)}, {{"axis", axis}}), "pool");
}

}  // namespace
}  // namespace tandem::test
