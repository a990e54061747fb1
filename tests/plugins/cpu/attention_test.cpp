// Attention as one step, at sizes that cross its tiles and its blocks of keys.
#include <cmath>
#include <random>

#include "configs.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

TEST_CASE("random attention layers match the reference") {
  const std::uint32_t seed = GENERATE(range(0U, 40U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const std::int64_t batch = 1 + below(2);
  const std::int64_t key_heads = seed % 30 == 1 ? 2 : 1 + below(2);
  const bool is_one_token = seed % 3 == 0;
  const std::int64_t heads = key_heads * (1 + below(is_one_token ? 8 : 3));
  // With so many, the keys and values of each head are brought together first.
  const std::int64_t least_queries = seed % 30 == 1 ? 256 : 1;
  const std::int64_t queries = is_one_token ? 1 : least_queries + below(below(3) == 0 ? 3 : 70);
  const std::int64_t keys = 1 + below(140);
  const std::int64_t past = below(2) == 0 ? 1 + below(is_one_token ? 300 : 70) : 0;
  const std::int64_t key_size = 1 + below(20);
  const std::int64_t value_size = 1 + below(below(4) == 0 ? 70 : 15);

  GraphMaker maker;
  const auto operand = [&](const Shape& shape) {
    // Each of these orders is its own inverse.
    const graph::Ints order = std::vector<graph::Ints>{
        {0, 1, 2, 3}, {0, 2, 1, 3}, {0, 1, 3, 2}}[least_queries > 1 ? 1 : below(3)];
    Shape stored;
    for (const std::int64_t axis : order) stored.push_back(shape[axis]);
    return maker.op("Transpose", {maker.input(stored)}, {{"perm", order}});
  };
  std::vector inputs{operand({batch, heads, queries, key_size}),
                     operand({batch, key_heads, keys, key_size}),
                     operand({batch, key_heads, keys, value_size})};
  if (past != 0 || below(3) != 0) {
    Shape shape{batch, heads, queries, past + keys};
    for (std::int64_t& extent : shape) extent = below(3) == 0 ? 1 : extent;
    Tensor mask = random_tensor(shape, seed);
    // Hidden keys come in runs, which may cover a whole block or a whole row.
    bool hides = below(2) == 0;
    for (float& bias : mask.values<float>()) {
      hides ^= below(60) == 0;
      bias = hides ? -INFINITY : 20 * bias;
    }
    inputs.push_back(maker.constant(mask));
  }
  if (past != 0) {
    inputs.push_back(operand({batch, key_heads, past, key_size}));
    inputs.push_back(operand({batch, key_heads, past, value_size}));
  }
  maker.op("Attention", inputs,
           {{"scale", below(4) == 0 ? -3.F : 0.5F},
            {"is_causal", below(2)},
            {"softcap", below(4) == 0 ? 1.5F : 0.F}});
  const Network network = maker.finish(maker.graph.nodes.back().outputs);
  const std::vector<Tensor> given = random_inputs(network);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), given);
  for (const Config& config : each_instruction_set(2)) {
    const std::vector<Tensor> actual = run(network, config, given);
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK(relative_error(actual[i], expected[i]) < 1e-5);
  }
}

}  // namespace
}  // namespace tandem::test
