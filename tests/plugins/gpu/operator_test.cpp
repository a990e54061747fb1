// Look-ups, resampling and reductions: what check-plugin's single runs in float32 do not show.
#include <cstring>

#include "helpers.hpp"

namespace tandem::test {
namespace {

graph::Attributes along(std::int64_t axis) { return {{"axis", axis}}; }

Tensor integers(const std::vector<std::int64_t>& values) {
  Tensor tensor(DataType::kInt64, {std::ssize(values)});
  std::memcpy(tensor.bytes().data(), values.data(), tensor.bytes().size());
  return tensor;
}

/// Slices and expansions move no data, so the kernels after them meet odd offsets and strides.
Network decoder() {
  GraphMaker g;
  const auto x = g.conv(g.input({1, 3, 4, 5}), 12, 1, 1);
  const auto part = g.op(
      "Slice", {x},
      {{"starts", Ints{0, 1, 1, 0}}, {"steps", Ints{1, 2, 1, 2}}, {"shape", Ints{1, 5, 2, 3}}});
  const auto risen = [&](std::int64_t channels) {
    return g.op("ConvTranspose",
                {part, g.random_constant({5, channels, 3, 2}), g.random_constant({channels})},
                {{"strides", Ints{2, 2}}});
  };
  const auto resized = g.op("Resize", {part}, {{"sizes", Ints{5, 6}}, {"mode", "linear"}});
  const auto joined = g.op("Concat", {risen(3), g.op("Relu", {risen(17)}), resized}, along(1));
  const auto padded = g.op("Pad", {joined}, {{"pads", Ints{0, 1, 0, 2, 0, 0, 1, 0}}});
  const auto spread =
      g.op("Expand", {g.op("ReduceMax", {x}, along(2))}, {{"shape", Ints{2, 12, 3, 5}}});
  return g.finish({padded, g.conv(spread, 4, 3, 3, kPadded)});
}

Network embedding() {
  GraphMaker g;
  const auto rows = g.op("Gather", {g.input({4, 70}), g.constant(integers({3, -4, 1}))});
  const auto normal = g.op("LayerNormalization", {rows, g.input({70}), g.input({70})});
  const auto negative = g.op("Less", {g.input({3, 1}), g.constant(float_tensor({}, {0}))});
  const auto chosen = g.op("Where", {negative, normal, g.op("Cos", {rows})});
  return g.finish({chosen, g.op("ReduceMean", {g.op("Abs", {chosen})}, along(1))});
}

}  // namespace

TEST_CASE("resampling and look-ups are right in both precisions", "[large][simulate]") {
  for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
    const Config config = on_gpu({}, precision);
    CHECK(count_of(checked_launches(decoder(), config), "resample") > 0);
    CHECK(count_of(checked_launches(embedding(), config), "rows") == 2);
  }
}

TEST_CASE("layer normalisation and reductions need no local memory") {
  const Methods methods = checked_launches(embedding(), on_gpu({{"local_memory", "false"}}));
  CHECK(count_of(methods, "rows plain") == 2);
}

TEST_CASE("an index out of range fails that run only", "[simulate]") {
  GraphMaker g;
  const auto indices = g.graph.add_input("indices", DataType::kInt64, {2});
  const auto table = g.constant(float_tensor({3}, {5, 6, 7}));
  const Model model = Runtime(on_gpu()).load(g.finish({g.op("Gather", {table, indices})}));
  // The last would be 1 in 32 bits.
  for (const std::int64_t index : {3LL, -4LL, (1LL << 32) + 1}) {
    CHECK_THROWS_WITH(model.run({integers({0, index})}),
                      contains("'Gather_0': index " + std::to_string(index) + " is out of range"));
    CHECK(floats(model.run({integers({-1, 0})})[0]) == std::vector<float>{7, 5});
  }
}

}  // namespace tandem::test
