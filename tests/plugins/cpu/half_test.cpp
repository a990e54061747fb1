// Weights that stay in 16 bits, and tensors of 16 bits between layers.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// As an importer makes it of a file's 16-bit tensor.
graph::ValueId widened_constant(GraphMaker& maker, const Tensor& halves) {
  return maker.graph.add_constant("weights", graph::Constant(halves).converted(DataType::kFloat32));
}

/// The methods of all steps, once the outputs are within `tolerance` of `expected`.
std::string methods_within(const Network& network, const Config& config,
                           const std::vector<Tensor>& inputs, const std::vector<Tensor>& expected,
                           double tolerance) {
  const Model model = Runtime(config).load(network);
  std::vector<Tensor> outputs = model.create_outputs();
  std::string methods;
  for (const StepProfile& step : Internals::profile(model, inputs, outputs))
    methods += step.method + "; ";
  for (std::size_t i = 0; i < outputs.size(); ++i)
    CHECK(relative_error(outputs[i], expected[i]) < tolerance);
  return methods;
}

TEST_CASE("a table in 16 bits stays so, and gives back each of its numbers") {
  Tensor table(GENERATE(DataType::kFloat16, DataType::kBfloat16), {4, 1 << 14});
  for (std::size_t i = 0; i < 1 << 16; ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    std::memcpy(&table.bytes()[2 * i], &bits, sizeof bits);
  }
  const std::vector<float> expected = floats(table.converted(DataType::kFloat32));
  std::vector rows{Tensor(DataType::kInt64, {4})};
  std::ranges::copy(std::vector{0, 1, -2, 3}, rows[0].values<std::int64_t>().begin());
  GraphMaker maker;
  const auto indices = maker.graph.add_input("rows", DataType::kInt64, {4});
  const Network network =
      maker.finish({maker.op("Gather", {widened_constant(maker, table), indices})});
  for (const Config& config : each_instruction_set(2)) {
    const Model model = Runtime(config).load(network);
    std::vector<Tensor> outputs = model.create_outputs();
    CHECK(Internals::profile(model, rows, outputs).at(0).method == "gather, widen");
    CHECK(std::ranges::equal(floats(outputs[0]), expected, [](float a, float b) {
      return std::isnan(b) ? std::isnan(a) : a == b && std::signbit(a) == std::signbit(b);
    }));
  }
}

TEST_CASE("weights in 16 bits stay so in random float32 products", "[large]") {
  const std::uint32_t seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const DataType type = seed % 2 == 0 ? DataType::kFloat16 : DataType::kBfloat16;
  const std::int64_t rows = std::array{1, 2, 4, 5, 13, 34}[seed / 2];
  // The first two are large enough to be read in streams.
  const std::int64_t depth = (seed < 2 ? 2100 : 270) + below(9);
  const std::int64_t columns = 125 + below(20);
  GraphMaker maker;
  const auto weights = [&](const Shape& shape) {
    return widened_constant(maker, random_tensor(shape, seed, -0.1F, 0.1F).converted(type));
  };
  graph::ValueId y = 0;
  if (seed % 3 == 2) {
    y = maker.op("Conv",
                 {maker.input({1, depth / 2, 1, rows + 1}), weights({columns, depth / 2, 1, 2})});
  } else {
    const graph::ValueId right = seed % 3 == 0 ? weights({depth, columns})
                                               : maker.op("Transpose", {weights({columns, depth})},
                                                          {{"perm", graph::Ints{1, 0}}});
    y = maker.op("MatMul", {maker.input({1, rows, depth}), right});
    y = maker.op("Add", {y, maker.random_constant({columns})});
  }
  const Network network = maker.finish({maker.op("Relu", {y})});
  const std::vector<Tensor> inputs = random_inputs(network);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  for (Config config : each_instruction_set(1 + seed % 3)) {
    config.plugins["cpu"].options["winograd"] = "false";
    CHECK_THAT(methods_within(network, config, inputs, expected, 1e-5),
               contains("gemm of 16-bit weights"));
  }
}

/// The 16-bit precisions in which this processor computes.
std::vector<Config> each_half_precision(unsigned threads) {
  std::vector<Config> configs;
  for (const PluginInfo& plugin : Runtime(cpu()).plugins()) {
    if (plugin.name != "x86" && plugin.name != "neon") continue;
    for (const Precision precision : {Precision::kFloat16, Precision::kBfloat16}) {
      const char* const name = precision == Precision::kFloat16 ? "; f16" : "; bf16";
      if (plugin.devices.at(0).description.find(name) == std::string::npos) continue;
      configs.push_back(cpu(threads, {{"winograd", "false"}}));
      configs.back().precision = precision;
    }
  }
  return configs;
}

TEST_CASE("in 16 bits, each layer of a random chain rounds the next one's input") {
  const std::uint32_t seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  const std::vector<Config> configs = each_half_precision(1 + seed % 3);
  SKIP_UNLESS(!configs.empty(), "the processor has no 16-bit arithmetic");
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const std::int64_t batch = 1 + below(2);
  GraphMaker maker;
  graph::ValueId inner = 0;
  graph::ValueId y = 0;
  if (seed % 2 == 0) {
    const std::int64_t channels = 4 * (4 + below(4));
    inner = maker.conv(maker.input({batch, 3, 4 + below(3), 4 + below(4)}), channels, 1, 1);
    inner = maker.op("HardSwish", {inner});
    y = maker.conv(inner, channels, 3, 3,
                   {{"pads", graph::Ints{1, below(2), below(2), 1}}, {"group", 1 + below(2)}});
    y = maker.conv(y, channels, 3, 3, {{"pads", graph::Ints(4, 1)}, {"group", channels}});
    y = maker.conv(y, 5, 2, 2, {{"pads", graph::Ints{0, 1, 1, 0}}});
  } else {
    const std::int64_t length = 5 + below(20);
    const auto linear = [&](graph::ValueId x, std::int64_t columns) {
      return maker.op("MatMul",
                      {x, maker.random_constant({maker.shape(x).back(), columns}, -0.3F, 0.3F)});
    };
    const auto swapped = [&](graph::ValueId x) {
      return maker.op("Transpose", {x}, {{"perm", graph::Ints{0, 2, 1, 3}}});
    };
    const auto heads = [&](graph::ValueId x) {
      return swapped(maker.op("Reshape", {x}, {{"shape", graph::Ints{batch, length, 2, 6}}}));
    };
    inner = maker.op("LayerNormalization",
                     {maker.input({batch, length, 18}), maker.random_constant({18})});
    y = maker.op("Attention",
                 {heads(linear(inner, 12)), heads(linear(inner, 12)), heads(linear(inner, 12))},
                 {{"scale", 0.4F}});
    y = maker.op("Reshape", {swapped(y)}, {{"shape", graph::Ints{batch, length, 12}}});
    y = linear(maker.op("Gelu", {linear(y, 70)}), 9);
  }
  // A tensor that is wanted in float32 too is stored in both forms.
  const Network network = maker.finish(seed % 4 < 2 ? std::vector{y} : std::vector{y, inner});
  const std::vector<Tensor> inputs = random_inputs(network);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  for (const Config& config : configs) {
    const std::string methods = methods_within(network, config, inputs, expected, 2e-2);
    CHECK_THAT(methods, contains("f16 gemm") && !contains("round"));
  }
}

}  // namespace
}  // namespace tandem::test
