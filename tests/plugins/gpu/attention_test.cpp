// Attention as one kernel, and the layers around it.
#include <limits>

#include "helpers.hpp"

namespace tandem::test {
namespace {

using graph::ValueId;

constexpr float kNeverSeen = -std::numeric_limits<float>::infinity();

class TransformerMaker : public GraphMaker {
 public:
  ValueId reshape(ValueId x, const Ints& to) { return op("Reshape", {x}, {{"shape", to}}); }
  ValueId transpose(ValueId x, const Ints& to) { return op("Transpose", {x}, {{"perm", to}}); }

  ValueId linear(ValueId x, std::int64_t columns) {
    const ValueId weights = random_constant({shape(x).back(), columns}, -0.3F, 0.3F);
    return op("Add", {op("MatMul", {x, weights}), random_constant({columns})});
  }
  ValueId normalised(ValueId x) {
    const Shape row{shape(x).back()};
    return op("LayerNormalization", {x, random_constant(row), random_constant(row)});
  }
  ValueId rolled(ValueId x, std::int64_t axis, std::int64_t shift) {
    const auto part = [&](std::int64_t begin, std::int64_t count) {
      Shape dims = shape(x);
      Ints starts(dims.size());
      starts[axis] = begin;
      dims[axis] = count;
      return op("Slice", {x}, {{"starts", starts}, {"shape", dims}});
    };
    return op("Concat", {part(shift, shape(x)[axis] - shift), part(0, shift)}, {{"axis", axis}});
  }

  /// Two heads, from one merged product. The mask repeats along the batch.
  ValueId self_attention(ValueId x, const Shape& mask) {
    const Shape dims = shape(x);
    const Ints head{dims[0], 2, dims[1], dims[2] / 2};
    const ValueId all = transpose(
        reshape(linear(x, 3 * dims[2]), {dims[0], dims[1], 3, 2, head[3]}), {2, 0, 3, 1, 4});
    const auto part = [&](std::int64_t i) {
      const Ints one{1, head[0], head[1], head[2], head[3]};
      return reshape(op("Slice", {all}, {{"starts", Ints{i, 0, 0, 0, 0}}, {"shape", one}}), head);
    };
    ValueId y = op("MatMul", {op("Mul", {part(0), random_constant({}, 0.2F, 0.3F)}),
                              transpose(part(1), {0, 1, 3, 2})});
    y = op("Add", {reshape(y, {-1, mask[0], 2, dims[1], dims[1]}), random_constant(mask)});
    y = op("Softmax", {reshape(y, {dims[0], 2, dims[1], dims[1]})});
    return linear(reshape(transpose(op("MatMul", {y, part(2)}), {0, 2, 1, 3}), dims), dims[2]);
  }
  ValueId with_perceptron(ValueId x) {
    const std::int64_t width = shape(x).back();
    return op("Add", {x, linear(op("Gelu", {linear(normalised(x), 2 * width)}), width)});
  }
};

Network attention_of(const std::vector<Shape>& operands, graph::Attributes attributes = {}) {
  GraphMaker g;
  std::vector<ValueId> inputs;
  inputs.reserve(operands.size());
  for (const Shape& shape : operands) inputs.push_back(g.input(shape));
  attributes["scale"] = 0.5F;
  g.op("Attention", inputs, attributes);
  return g.finish(g.graph.nodes.back().outputs);
}

Network shifted_block() {
  TransformerMaker g;
  const ValueId x = g.input({2, 6, 6, 16});
  const Ints swapped{0, 1, 3, 2, 4, 5};
  ValueId y = g.rolled(g.rolled(g.normalised(x), 1, 1), 2, 1);
  y = g.reshape(g.transpose(g.reshape(y, {2, 2, 3, 2, 3, 16}), swapped), {8, 9, 16});
  y = g.self_attention(y, {4, 1, 9, 9});
  y = g.reshape(g.transpose(g.reshape(y, {2, 2, 2, 3, 3, 16}), swapped), {2, 6, 6, 16});
  y = g.op("Add", {x, g.rolled(g.rolled(y, 1, 5), 2, 5)});
  return g.finish({g.with_perceptron(g.reshape(y, {2, 36, 16}))});
}

void check_attention(const Config& config, const std::string& engine, std::int64_t size) {
  const graph::Attributes causal{{"is_causal", 1}};
  const Shape many{2, 4, 70, size};
  const Shape grouped{2, 2, 75, size};
  const Shape one{2, 2, 1, size};
  for (const Network& network :
       {attention_of({many, grouped, grouped, {75}}), attention_of({many, many, many}, causal),
        attention_of({{4, 1, 5, size - 1}, {4, 1, 9, size - 1}, {4, 1, 9, 3}, {2, 1, 5, 9}},
                     {{"softcap", 2.F}}),
        attention_of({{2, 4, 1, size}, one, one, {4, 1, 76}, grouped, grouped}, causal)}) {
    CHECK(count_of(checked_launches(network, config), "attention " + engine) == 1);
  }
}

}  // namespace

TEST_CASE("attention is one launch, with groups, masks, a cap and a past", "[large]") {
  check_attention(on_gpu({{"local_memory", "false"}}), "direct", 12);
}

TEST_CASE("attention through local memory gives the same", "[large]") {
  const Precision precision = GENERATE(Precision::kFloat32, Precision::kFloat16);
  check_attention(on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "false"}}, precision),
                  "staged", precision == Precision::kFloat32 ? 24 : 40);
}

TEST_CASE("attention takes a wide head in parts", "[large]") {
  const Network network = attention_of({{1, 2, 9, 136}, {1, 1, 70, 136}, {1, 1, 70, 200}, {9, 70}});
  const Config staged = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "false"}});
  for (const Config& config : {staged, on_gpu({{"local_memory", "false"}})})
    CHECK(count_of(checked_launches(network, config), "attention") == 1);
}

TEST_CASE("attention on the matrix units gives the same", "[large]") {
  SKIP_UNLESS(device_is("NVIDIA"), "it needs an NVIDIA GPU");
  const std::int64_t size = GENERATE(8, 36, 64, 128, 200);
  check_attention(on_gpu({{"chain", "false"}}, Precision::kFloat16), "", size);
}

TEST_CASE("a query that sees no key gives zeros, and one whose keys are all masked their mean") {
  GraphMaker g;
  const ValueId x = g.input({1, 2, 3, 8});
  const ValueId mask =
      g.constant(float_tensor({3, 1}, {0, kNeverSeen, std::numeric_limits<float>::lowest()}));
  checked_launches(g.finish({g.op("Attention", {x, x, x, mask}, {{"scale", 1.F}})}), on_gpu());
}

TEST_CASE("a transformer's block takes seven launches", "[large]") {
  TransformerMaker g;
  const ValueId x = g.op("Relu", {g.input({2, 9, 16})});
  const ValueId y = g.op("Add", {x, g.self_attention(g.normalised(x), {1, 2, 9, 9})});
  // The first normalisation cannot take the Relu.
  CHECK(checked_launches(g.finish({g.with_perceptron(y)}), on_gpu({{"chain", "false"}})).size() ==
        8);
}

TEST_CASE("a block with shifted windows takes seven launches too", "[large]") {
  CHECK(checked_launches(shifted_block(), on_gpu({{"chain", "false"}})).size() == 7);
}

TEST_CASE("a chain holds that block's normalisations", "[large][coherent][vulkan]") {
  // Oclgrind, which also runs the coherent cases, chains only by a tuning file.
  if (gpu_plugin() != "vulkan") return;
  SKIP_UNLESS(has_coherent_groups(), "the device cannot chain");
  CHECK(checked_launches(shifted_block(), on_gpu({{"chain", "true"}})).size() <= 4);
}

}  // namespace tandem::test
