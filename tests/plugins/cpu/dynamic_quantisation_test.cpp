// Products of 8-bit tensors whose results become floats. Most have a zero point that is computed in
// each run.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

/// As the importer writes MatMulInteger.
graph::ValueId add_dynamic_product(GraphMaker& maker, graph::ValueId x, graph::ValueId zero_point,
                                   const Tensor& weights) {
  const auto to = [](DataType type) {
    return graph::Attributes{{"to", static_cast<std::int64_t>(type)}};
  };
  Tensor ones(DataType::kUint8, {1, weights.shape()[0]});
  std::ranges::fill(ones.values<std::uint8_t>(), 1);
  graph::Attributes attributes = to(DataType::kInt32);
  attributes.insert({{"x_zero", std::int64_t{0}}, {"w_zero", graph::Ints(weights.shape()[1], 0)}});
  const auto w = maker.constant(weights);
  const auto sums = maker.op("QMatMul", {x, w}, attributes);
  const auto column_sums = maker.op("QMatMul", {maker.constant(ones), w}, attributes);
  const auto correction =
      maker.op("Mul", {column_sums, maker.op("Cast", {zero_point}, to(DataType::kInt32))});
  return maker.op("Cast", {maker.op("Sub", {sums, correction})}, to(DataType::kFloat32));
}

/// It adds two inputs: the bytes and their zero point.
graph::ValueId add_dynamic_product(GraphMaker& maker, const Shape& shape, const Tensor& weights) {
  const auto x = maker.graph.add_input("x", DataType::kUint8, shape);
  return add_dynamic_product(
      maker, x, maker.graph.add_input("zero_point", DataType::kUint8, Shape{}), weights);
}

std::size_t count_steps(const Model& model, const std::vector<Tensor>& inputs,
                        std::vector<Tensor>& outputs) {
  return std::ranges::count_if(Internals::profile(model, inputs, outputs),
                               [](const StepProfile& step) { return !step.layers.empty(); });
}

TEST_CASE("dynamic quantisation gives the reference's bytes, scale and zero point") {
  const float extreme = GENERATE(0.F, 7.F, -1e30F, INFINITY, -INFINITY, NAN);
  // The larger is divided among threads.
  const Shape shape = GENERATE(Shape{3, 5}, Shape{2, 9001});
  CAPTURE(extreme, shape);
  GraphMaker maker;
  maker.op("DynamicQuantizeLinear", {maker.op("Transpose", {maker.input(shape)})});
  const Network network = maker.finish(maker.graph.nodes.back().outputs);
  std::vector<Tensor> inputs = random_inputs(network);
  inputs[0].values<float>().back() = extreme;
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  for (const Config& config : each_instruction_set(2)) {
    const std::vector<Tensor> actual = run(network, config, inputs);
    CHECK(std::ranges::equal(actual[0].bytes(), expected[0].bytes()));
    CHECK(std::ranges::equal(actual[2].bytes(), expected[2].bytes()));
    const float scale = floats(actual[1])[0];
    CHECK((std::isnan(extreme) ? std::isnan(scale) : scale == floats(expected[1])[0]));
  }
}

TEST_CASE("products share their input's quantisation, and take their scales and a residual") {
  GraphMaker maker;
  constexpr std::int64_t kWidth = 20;
  Tensor weights(DataType::kInt8, {kWidth, kWidth});
  std::mt19937 random(2);
  for (std::int8_t& weight : weights.values<std::int8_t>())
    weight = static_cast<std::int8_t>(random());
  const auto x = maker.input({2, 7, kWidth});
  const auto linear = [&](const Shape& scales) {
    maker.op("DynamicQuantizeLinear", {x});
    const std::vector<graph::ValueId> quantised = maker.graph.nodes.back().outputs;
    const auto sums = add_dynamic_product(maker, quantised[0], quantised[2], weights);
    const auto both = maker.op("Mul", {quantised[1], maker.random_constant(scales, 1e-3F, 1e-2F)});
    return maker.op("Mul", {sums, both});
  };
  const auto biased = [&] {
    return maker.op("Add", {linear({kWidth}), maker.random_constant({kWidth})});
  };
  const Network network =
      maker.finish({maker.op("Gelu", {biased()}), maker.op("Add", {x, linear({})}),
                    maker.op("Add", {biased(), x})});
  const std::vector<Tensor> inputs = random_inputs(network);
  for (const Config& config : each_instruction_set(2)) {
    const Model model = Runtime(config).load(network);
    std::vector<Tensor> outputs = model.create_outputs();
    CHECK(count_steps(model, inputs, outputs) == 4);
    CHECK(error_against_reference(network, config) < 1e-6);
  }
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
    CHECK(count_steps(model, inputs, outputs) == (after == "Sub" ? 2 : 1));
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
  // Among small weights, the few large ones decide which sums fit in 16 bits.
  const int limit = std::array{20, 40, 64, 127}[below(4)];
  const bool has_outliers = limit == 20;
  Tensor weights(DataType::kInt8, {shape[2], columns});
  for (std::int8_t& weight : weights.values<std::int8_t>())
    weight = static_cast<std::int8_t>(
        has_outliers && below(90) == 0 ? 127 + below(2) : below(2 * limit + 1) - limit);
  std::vector inputs{Tensor(DataType::kUint8, shape), Tensor(DataType::kUint8, {})};
  for (Tensor& input : inputs) {
    for (std::uint8_t& x : input.values<std::uint8_t>())
      x = static_cast<std::uint8_t>(below(2) == 0 ? 255 : below(256));
  }

  GraphMaker maker;
  graph::ValueId y = graph::kNoValue;
  if (below(2) == 0) {
    y = add_dynamic_product(maker, shape, weights);
  } else {
    inputs = {random_tensor(shape, seed)};
    maker.op("DynamicQuantizeLinear", {maker.input(shape)});
    const std::vector<graph::ValueId> quantised = maker.graph.nodes.back().outputs;
    y = add_dynamic_product(maker, quantised[0], quantised[2], weights);
  }
  std::vector<graph::ValueId> outputs;
  const std::vector<Shape> operands{{columns}, {columns},           {columns},
                                    {1},       {shape[1], columns}, {shape[0], shape[1], columns}};
  const auto operand = [&] { return maker.random_constant(operands[below(6)], 0.5F, 2); };
  const std::vector<std::string> ops{"Mul", "Add", "Sub", "Max", "Relu"};
  // Most start with the scales and the bias that join the product.
  for (std::int64_t i = 0, count = below(6); i < count; ++i) {
    if (below(8) == 0) outputs.push_back(y);
    const std::string& op = ops[i < 3 && below(5) != 0 ? std::min<std::int64_t>(i, 1) : below(5)];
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

TEST_CASE("random 8-bit convolutions whose results become floats match the reference", "[large]") {
  const std::uint32_t seed = GENERATE(range(0U, 32U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const auto bytes = [&](DataType type, const Shape& shape) {
    Tensor tensor(type, shape);
    for (std::byte& byte : tensor.bytes()) byte = static_cast<std::byte>(random());
    return tensor;
  };
  const bool is_depthwise = seed % 4 == 0;
  const std::int64_t groups = is_depthwise ? 2 + below(70) : 1 + below(2);
  const bool suits_winograd = seed % 4 == 1;
  const std::int64_t inputs = is_depthwise ? 1 : suits_winograd ? 16 + 4 * below(2) : 14 + below(8);
  const std::int64_t columns = groups * (is_depthwise ? 1 : 16 + below(10));
  // With the larger dilations, some taps meet only padding.
  const std::int64_t dilation = suits_winograd ? 1 : 1 + below(4);
  const std::int64_t side = suits_winograd ? 12 : 1;
  const std::vector x{
      bytes(DataType::kUint8, {1, groups * inputs, side + below(4), side + below(4)})};
  GraphMaker maker;
  std::vector operands{maker.graph.add_input("x", DataType::kUint8, x[0].shape()),
                       maker.constant(bytes(DataType::kInt8, {columns, inputs, 3, 3}))};
  if (below(2) == 0) {
    Tensor bias(DataType::kInt32, {columns});
    for (std::int32_t& term : bias.values<std::int32_t>()) term = below(20000) - 10000;
    operands.push_back(maker.constant(bias));
  }
  graph::ValueId y = maker.op("QConv", operands,
                              {{"to", static_cast<std::int64_t>(DataType::kInt32)},
                               {"x_zero", below(256)},
                               {"w_zero", graph::Ints(columns, below(2) * 9)},
                               {"group", groups},
                               {"strides", graph::Ints{1, suits_winograd ? 1 : 1 + below(2)}},
                               {"dilations", graph::Ints(2, dilation)},
                               {"pads", graph::Ints(4, dilation)}});
  const Shape shape = maker.shape(y);
  y = maker.op("Cast", {y}, {{"to", static_cast<std::int64_t>(DataType::kFloat32)}});
  const bool scales_channels = below(4) != 0;
  y = maker.op("Mul",
               {y, maker.random_constant(scales_channels ? Shape{columns, 1, 1} : Shape{shape[3]},
                                         1e-5F, 1e-4F)});
  if (below(2) == 0) y = maker.op("Add", {y, maker.random_constant({1, columns, 1, 1})});
  if (below(2) == 0) y = maker.op("Add", {maker.random_constant(shape), y});
  const Network network = maker.finish({maker.op("HardSwish", {y})});

  const Tensor expected = run(network, on_devices({"reference"}), x)[0];
  for (const Config& config : each_instruction_set(2)) {
    const Model model = Runtime(config).load(network);
    std::vector<Tensor> outputs = model.create_outputs();
    const std::size_t steps = count_steps(model, x, outputs);
    if (scales_channels && !is_depthwise) CHECK(steps == 1);
    CHECK(relative_error(outputs[0], expected) < 1e-6);
  }
}

}  // namespace
}  // namespace tandem::test
