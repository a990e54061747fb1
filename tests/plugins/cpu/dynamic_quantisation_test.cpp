// Products of 8-bit tensors whose zero point is computed in each run.
#include <algorithm>
#include <cmath>
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// As the importer writes MatMulInteger. It adds two inputs: the bytes and their zero point.
graph::ValueId add_dynamic_product(GraphMaker& maker, const Shape& shape, const Tensor& weights) {
  const auto to = [](DataType type) {
    return graph::Attributes{{"to", static_cast<std::int64_t>(type)}};
  };
  Tensor ones(DataType::kUint8, {1, shape.back()});
  std::ranges::fill(ones.values<std::uint8_t>(), 1);
  const auto x = maker.graph.add_input("x", DataType::kUint8, shape);
  const auto zero_point = maker.graph.add_input("zero_point", DataType::kUint8, Shape{});
  graph::Attributes attributes = to(DataType::kInt32);
  attributes.insert({{"x_zero", std::int64_t{0}}, {"w_zero", graph::Ints(weights.shape()[1], 0)}});
  const auto w = maker.constant(weights);
  const auto sums = maker.op("QMatMul", {x, w}, attributes);
  const auto column_sums = maker.op("QMatMul", {maker.constant(ones), w}, attributes);
  const auto correction =
      maker.op("Mul", {column_sums, maker.op("Cast", {zero_point}, to(DataType::kInt32))});
  return maker.op("Cast", {maker.op("Sub", {sums, correction})}, to(DataType::kFloat32));
}

TEST_CASE("a dynamically quantised product is one exact step, with weights of 7 or 8 bits") {
  // With 65, two products with 255 no longer fit in 16 bits.
  const int limit = GENERATE(64, 65, -64, -65);
  const std::int64_t rows = GENERATE(1, 11);
  constexpr std::int64_t kDepth = 22;
  constexpr std::int64_t kColumns = 70;
  Tensor weights(DataType::kInt8, {kDepth, kColumns});
  std::vector<Tensor> inputs{Tensor(DataType::kUint8, {rows, kDepth}),
                             Tensor(DataType::kUint8, {})};
  std::mt19937 random(1);
  for (std::int8_t& weight : weights.values<std::int8_t>())
    weight =
        static_cast<std::int8_t>(random() % 2 == 0 ? limit : static_cast<int>(random() % 100) - 50);
  for (std::uint8_t& x : inputs[0].values<std::uint8_t>())
    x = random() % 2 == 0 ? 255 : random() % 256;
  inputs[1].values<std::uint8_t>()[0] = 201;

  GraphMaker maker;
  graph::ValueId y = add_dynamic_product(maker, inputs[0].shape(), weights);
  // Scales and a bias join it too. Powers of two keep the products exact.
  const std::string after = GENERATE("nothing", "bias", "Relu", "Sub");
  std::vector<float> scales(kColumns);
  for (float& scale : scales) scale = std::ldexp(1.F, -static_cast<int>(random() % 9));
  if (after != "nothing") {
    y = maker.op("Mul", {y, maker.constant(float_tensor({kColumns}, scales))});
    y = maker.op("Add", {maker.random_constant({kColumns}), y});
  }
  if (after == "Relu") y = maker.op(after, {y});
  if (after == "Sub") y = maker.op(after, {maker.random_constant({rows, kColumns}), y});
  const Network network = maker.finish({y});
  CAPTURE(limit, rows, after);

  const std::vector<float> expected = floats(run(network, on_devices({"reference"}), inputs)[0]);
  for (const Config& config : each_instruction_set(2)) {
    const Model model = Runtime(config).load(network);
    std::vector<Tensor> outputs = model.create_outputs();
    const auto steps = Internals::profile(model, inputs, outputs);
    CHECK(std::ranges::count_if(steps, [](const StepProfile& step) {
            return !step.layers.empty();
          }) == (after == "Relu" || after == "Sub" ? 2 : 1));
    CHECK(floats(outputs[0]) == expected);
  }
}

TEST_CASE("random graphs around a dynamically quantised product match the reference") {
  const std::uint32_t seed = GENERATE(range(0U, 40U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const Shape shape{1 + below(2), 1 + below(14), 1 + below(70)};
  const std::int64_t columns = 1 + below(70);
  const int limit = below(2) == 0 ? 64 : 127;
  Tensor weights(DataType::kInt8, {shape[2], columns});
  for (std::int8_t& weight : weights.values<std::int8_t>())
    weight = static_cast<std::int8_t>(below(2 * limit + 1) - limit);
  std::vector inputs{Tensor(DataType::kUint8, shape), Tensor(DataType::kUint8, {})};
  for (Tensor& input : inputs) {
    for (std::uint8_t& x : input.values<std::uint8_t>()) x = static_cast<std::uint8_t>(below(256));
  }

  GraphMaker maker;
  graph::ValueId y = add_dynamic_product(maker, shape, weights);
  std::vector<graph::ValueId> outputs;
  const std::vector<Shape> operands{{columns}, {columns}, {columns}, {1}, {shape[1], columns}};
  const auto operand = [&] { return maker.random_constant(operands[below(5)], 0.5F, 2); };
  const std::vector<std::string> ops{"Mul", "Add", "Sub", "Max", "Relu"};
  // Most start with the scales and the bias that join the product.
  for (std::int64_t i = 0, count = below(6); i < count; ++i) {
    if (below(8) == 0) outputs.push_back(y);
    const std::string& op = ops[i < 2 && below(5) != 0 ? i : below(5)];
    if (op == "Relu")
      y = maker.op(op, {y});
    else
      y = below(4) == 0 ? maker.op(op, {operand(), y}) : maker.op(op, {y, operand()});
  }
  outputs.push_back(y);
  const Network network = maker.finish(outputs);

  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  for (const Config& config : each_instruction_set(2)) {
    const std::vector<Tensor> actual = run(network, config, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK(relative_error(actual[i], expected[i]) < 1e-6);
  }
}

}  // namespace
}  // namespace tandem::test
