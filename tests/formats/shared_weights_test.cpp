// The rewrites must not copy a weight for each layer that reads it.
#include <functional>
#include <map>

#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

using namespace tandem;
using namespace tandem::test;

namespace {

constexpr std::int64_t kWidth = 96;
constexpr int kUses = 10;

using Use = std::function<graph::ValueId(GraphMaker&, graph::ValueId x, graph::ValueId w, int i)>;

/// The distinct constants after the rewrites, in multiples of the one weight, of which a
/// Gemm with an alpha makes a device pack another. Given a constant in place of its input, the
/// network is computed before any rewrite sees it.
double copies_after_rewrites(const Shape& input_shape, const Shape& weight_shape, const Use& use) {
  static const Runtime runtime(on_devices({"reference"}));
  const Tensor input = random_tensor(input_shape, 1);
  const Tensor weight = random_tensor(weight_shape, 2);
  const auto network = [&](bool is_constant) {
    GraphMaker make;
    const graph::ValueId x = is_constant ? make.constant(input) : make.input(input_shape);
    const graph::ValueId w = make.constant(weight);
    std::vector<graph::ValueId> outputs(kUses);
    for (int i = 0; i < kUses; ++i) outputs[i] = use(make, x, w, i);
    return make.finish(outputs);
  };
  const auto actual = runtime.load(network(false)).run({input});
  const auto expected = runtime.load(network(true)).run(std::vector<Tensor>());
  for (int i = 0; i < kUses; ++i) CHECK(relative_error(actual[i], expected[i]) < 1e-5);

  std::map<std::uint64_t, std::size_t> sizes;
  const graph::Graph rewritten = Internals::optimise(runtime, network(false));
  for (const graph::Value& value : rewritten.values)
    if (value.constant) sizes[value.constant->id()] = value.bytes();
  double bytes = 0;
  for (const auto& [id, size] : sizes) bytes += static_cast<double>(size);
  for (const graph::Node& node : rewritten.nodes)
    if (node.is("Gemm") && node.get<float>("alpha") != 1)
      bytes += static_cast<double>(weight.bytes().size());
  return bytes / static_cast<double>(weight.bytes().size());
}

graph::ValueId scaled_by(GraphMaker& make, graph::ValueId x, int factor) {
  return make.op("Mul", {x, make.constant(float_tensor({}, {static_cast<float>(factor)}))});
}

}  // namespace

TEST_CASE("a shared weight is not scaled or sliced anew for each use") {
  const Shape matrix{kWidth, kWidth};
  const Use scaled_product = [](GraphMaker& m, auto x, auto w, int i) {
    return scaled_by(m, m.op("MatMul", {x, w}), i + 2);
  };
  CHECK(copies_after_rewrites({2, kWidth}, matrix, scaled_product) < 3.1);
  CHECK(copies_after_rewrites({1, 2, kWidth}, matrix, scaled_product) < 2.1);
  CHECK(copies_after_rewrites({1, kWidth, 2, 2}, {kWidth, kWidth, 1, 1},
                              [](GraphMaker& m, auto x, auto w, int i) {
                                return scaled_by(m, m.op("Conv", {x, w}), i + 2);
                              }) < 2.1);
  CHECK(copies_after_rewrites({2, kWidth}, matrix, [](GraphMaker& m, auto x, auto w, int i) {
          return m.op("Slice", {m.op("MatMul", {x, w})},
                      {{"starts", graph::Ints{0, i}}, {"shape", graph::Ints{2, kWidth - kUses}}});
        }) < 2.1);
}

TEST_CASE("Gemms that share a weight do not each keep their own alpha") {
  CHECK(copies_after_rewrites({2, kWidth}, {kWidth, kWidth},
                              [](GraphMaker& m, auto x, auto w, int i) {
                                return m.op("Gemm", {x, w, x},
                                            {{"alpha", static_cast<float>(i + 2)}, {"beta", 0.5F}});
                              }) < 2.1);
}

TEST_CASE("layers that share a weight and its scale share the scaled weight") {
  CHECK(
      copies_after_rewrites({2, kWidth}, {kWidth, kWidth}, [](GraphMaker& m, auto x, auto w, int) {
        return scaled_by(m, m.op("MatMul", {x, w}), 2);
      }) < 1.1);
}
