// Graphs in which a new shape changes only some layers, so that the other steps are kept.
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/open_graphs.hpp"

namespace tandem::test {
namespace {

constexpr std::int64_t kRows = 3;
constexpr std::int64_t kWidth = 8;
/// Threads then share an attention layer, which takes a further phase.
constexpr std::int64_t kLongest = 2000;

/// A fixed tensor and a list of any length, which feed each other as a token and its cache do.
graph::Graph random_decoder(const graph::Dims& list_dims, std::uint32_t seed) {
  using graph::Dims;
  using graph::Ints;
  using graph::ValueId;
  std::mt19937 random(seed);
  GraphMaker g;
  std::vector fixed{g.graph.add_input("token", DataType::kFloat32, Shape{kRows, kWidth})};
  ValueId list = g.graph.add_input("list", DataType::kFloat32, list_dims);
  const graph::Dim length = list_dims[0];
  const auto rows_of = [&](ValueId x, const graph::Dim& first, std::int64_t count) {
    return g.op(
        "Slice", {x},
        {{"starts", Dims{first, 0}}, {"steps", Ints{1, 1}}, {"shape", Ints{count, kWidth}}});
  };
  const auto as_head = [&](ValueId x, const graph::Dim& rows) {
    return g.op("Reshape", {x}, {{"shape", Dims{1, 1, rows, kWidth}}});
  };
  const auto next = [&](ValueId x, ValueId other) {
    switch (random() % 9) {
      case 0: return g.op("MatMul", {x, g.random_constant({kWidth, kWidth})});
      case 1: return g.op("Tanh", {g.op("Mul", {x, other})});
      case 2: return g.op("Add", {x, g.op("ReduceMean", {list}, {{"axis", 0}})});
      case 3: return g.op("Mul", {x, rows_of(list, length - 1, 1)});
      case 4:
        return g.op("Sub",
                    {x, rows_of(g.random_constant({kLongest + kRows, kWidth}), length, kRows)});
      case 5: return rows_of(g.op("Concat", {x, other}, {{"axis", 0}}), 1, kRows);
      case 6: list = g.op("Add", {list, rows_of(other, 1, 1)}); return g.op("Softmax", {x});
      default:
        const ValueId keys = as_head(list, length);
        return g.op("Reshape",
                    {g.op("Attention", {as_head(x, kRows), keys, keys}, {{"scale", 1.F}})},
                    {{"shape", Ints{kRows, kWidth}}});
    }
  };
  for (int i = 0; i < 8; ++i) fixed.push_back(next(fixed.back(), fixed[random() % fixed.size()]));
  g.graph.add_output("last", fixed.back());
  g.graph.add_output("earlier", fixed[random() % fixed.size()]);
  g.graph.add_output("list after", list);
  return g.graph;
}

TEST_CASE("random graphs are right when only some of their layers change size") {
  const std::uint32_t seed = GENERATE(range(0U, 24U));
  CAPTURE(seed);
  const TensorInfo token{"token", DataType::kFloat32, {kRows, kWidth}};
  const TensorInfo list{"list", DataType::kFloat32, {graph::kOpen, kWidth}};
  const graph::Source source{
      .inputs = {token, list},
      .outputs = {{"last", token.type, token.shape},
                  {"earlier", token.type, token.shape},
                  {"list after", list.type, list.shape}},
      .decides_a_shape = {false, false},
      .build = [seed](const auto& inputs) { return random_decoder(inputs[1].dims(), seed); },
      .input_dimensions = {{"list", {"length", ""}}}};
  Config config = cpu(2);
  config.dimensions = {{"length", {1, kLongest}}};
  const Model model = Runtime(config).load(Internals::network(source, {}));
  for (const std::int64_t length : graph::Ints{30, 31, 32, 33, 33, 1, 2, kLongest, kLongest - 1}) {
    CAPTURE(length);
    const auto content = static_cast<std::uint32_t>(length);
    const std::vector inputs{random_tensor(token.shape, content),
                             random_tensor({length, kWidth}, 100 + content)};
    const std::vector<Tensor> actual = model.run(inputs);
    const std::vector<Tensor> expected = run_fixed(source, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK(relative_error(actual[i], expected[i]) < 1e-5);
  }
}

}  // namespace
}  // namespace tandem::test
