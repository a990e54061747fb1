// Products with weights that are quantised by blocks.
#include <cmath>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

graph::ValueId add_blocks(GraphMaker& maker, graph::ValueId x, const Tensor& bytes, int bits,
                          int may_round) {
  const Shape table{bytes.shape()[0], bytes.shape()[1] / 4 / bits};
  return maker.op("BlockMatMul",
                  {x, maker.constant(bytes), maker.random_constant(table, -0.05F, 0.05F)},
                  {{"bits", bits}, {"may_round", may_round}});
}

Tensor random_bytes(const Shape& shape) {
  return random_tensor(shape, 5, 0, 255.9F).converted(DataType::kUint8);
}

TEST_CASE("weights by blocks give float32's result unless the input may be rounded") {
  const int bits = GENERATE(4, 8);
  const int may_round = GENERATE(0, 1);
  // The last has two blocks of rows, and the depth has more than one piece.
  const Shape shape = GENERATE(Shape{1, 544}, Shape{3, 70}, Shape{7, 544}, Shape{263, 32});
  CAPTURE(bits, may_round, shape);
  GraphMaker maker;
  const Tensor bytes = random_bytes({37, (shape[1] + 31) / 32 * 4 * bits});
  const Network network =
      maker.finish({add_blocks(maker, maker.input(shape), bytes, bits, may_round)});
  const std::vector<Tensor> inputs = random_inputs(network);
  const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
  for (const Config& config : each_instruction_set(2)) {
    const double error = relative_error(run(network, config, inputs)[0], expected);
    CHECK(error < (may_round != 0 ? 8e-3 : 1e-5));
    CHECK((may_round == 0 || error > 1e-3));
  }
}

TEST_CASE("the largest weights and inputs do not saturate, and NaN stays in its row") {
  const int bits = GENERATE(4, 8);
  const std::int64_t rows = GENERATE(3, 9);
  Tensor bytes(DataType::kUint8, {2, 8 * bits});
  std::ranges::fill(bytes.values<std::uint8_t>().first(8 * bits), 255);
  GraphMaker maker;
  const Network network =
      maker.finish({add_blocks(maker, maker.input({rows, 64}), bytes, bits, 1)});
  std::vector<float> x(rows * 64, 1);
  std::fill_n(x.begin(), 64, -1);
  x.back() = NAN;
  const std::vector inputs{float_tensor({rows, 64}, x)};
  const std::vector<float> expected = floats(run(network, on_devices({"reference"}), inputs)[0]);
  for (const Config& config : each_instruction_set(1)) {
    const std::vector<float> y = floats(run(network, config, inputs)[0]);
    CHECK(relative_error(float_tensor({4}, {y.begin(), y.begin() + 4}),
                         float_tensor({4}, {expected.begin(), expected.begin() + 4})) < 0.01);
    CHECK(std::isnan(y.back()));
  }
}

TEST_CASE("both products of a SwiGLU are one step, and the next takes its residual") {
  GraphMaker maker;
  const auto x = maker.input({5, 32});
  const auto product = [&](graph::ValueId input) {
    return add_blocks(maker, input, random_bytes({32, 16}), 4, 0);
  };
  const auto gate = product(x);
  const auto gated =
      maker.op("Mul", {maker.op("Mul", {gate, maker.op("Sigmoid", {gate})}), product(x)});
  const Network network = maker.finish({maker.op("Add", {product(gated), x})});
  const Model model = Runtime(cpu()).load(network);
  std::vector<Tensor> outputs = model.create_outputs();
  CHECK(Internals::profile(model, random_inputs(network), outputs).size() == 2);
  CHECK(error_against_reference(network, cpu()) < 1e-5);
}

}  // namespace
}  // namespace tandem::test
