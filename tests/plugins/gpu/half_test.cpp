// What f16 may round, and what it must keep: see gpu/half_storage.hpp and passes/precision.hpp.
#include <algorithm>
#include <functional>
#include <random>

#include "extremes.hpp"
#include "runtime/internals.hpp"

namespace tandem::test {
namespace {

using graph::ValueId;

struct Formulas : GraphMaker {
  ValueId number(float x) { return constant(float_tensor({}, {x})); }
  ValueId with(const char* name, ValueId x, float c) { return op(name, {x, number(c)}); }
  ValueId across(const char* name, ValueId x) {
    return op(name, {x}, {{"axis", std::ssize(shape(x)) - 1}});
  }
  ValueId square(ValueId x) { return op("Mul", {x, x}); }
  ValueId over_root(ValueId x, ValueId y, float epsilon) {
    return op("Div", {x, op("Sqrt", {with("Add", y, epsilon)})});
  }
  ValueId transposed(ValueId x) { return op("Transpose", {x}, {{"perm", Ints{0, 1, 3, 2}}}); }
  /// A product that about keeps the size of positive numbers.
  ValueId project(ValueId x) {
    const std::int64_t width = shape(x).back();
    return op("MatMul", {x, random_constant({width, width}, 0, 2.F / static_cast<float>(width))});
  }
};

using Formula = std::function<ValueId(Formulas&, ValueId)>;

const Shape kActivations{1, 4, 8, 32};

/// On the input itself, and between two products.
void check_formula(const Runtime& runtime, const char* name, float low, float high,
                   const Formula& formula) {
  INFO(name);
  Formulas g;
  const ValueId x = g.input(kActivations);
  const ValueId inner = formula(g, g.project(x));
  const Network network = g.finish({formula(g, x), g.project(inner)});
  const std::vector inputs{random_tensor(kActivations, 1, low, high)};
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = runtime.load(network).run(inputs);
  CHECK(relative_error(actual[0], expected[0]) < 2e-3);
  CHECK(relative_error(actual[1], expected[1]) < 1e-2);
}

/// The operators of the layers that core leaves in float32.
std::vector<std::string> exempt_layers(const Network& network, const Config& config) {
  std::vector<std::string> ops;
  for (const graph::Node& node : Internals::optimise(Runtime(config), network).nodes) {
    if (!node.hints.contains("precision")) ops.push_back(node.op);
  }
  return ops;
}

/// A layer on positive images of one shape, where no digits cancel.
ValueId random_layer(Formulas& g, ValueId a, ValueId b, std::uint32_t choice) {
  const std::int64_t channels = g.shape(a)[1];
  const auto convolve = [&](ValueId x) {
    return g.op("Conv", {x, g.random_constant({channels, g.shape(x)[1], 1, 1}, 0, 0.3F)});
  };
  graph::Attributes window = kPadded;
  window["kernel_shape"] = Ints{3, 3};
  switch (choice % 14) {
    case 0: return convolve(a);
    case 1: return g.op("Relu", {g.op("Add", {convolve(a), b})});
    case 2: return g.op("Add", {convolve(a), g.with("Add", b, 1e-6F)});
    case 3: return convolve(g.op("Concat", {a, b}, {{"axis", std::int64_t{1}}}));
    case 4:
      return g.op("Conv", {a, g.random_constant({channels, 1, 3, 3}, 0, 0.2F)},
                  {{"group", channels}, {"pads", Ints{1, 1, 1, 1}}});
    case 5: return g.op("MaxPool", {a}, window);
    case 6: return g.op("Sqrt", {g.op("AveragePool", {g.square(a)}, window)});
    case 7: return g.op("Mul", {a, g.op("Sigmoid", {b})});
    case 8: return g.op("Div", {a, g.across("ReduceMean", b)});
    case 9: return g.op("Reshape", {g.transposed(a)}, {{"shape", g.shape(a)}});
    case 10: return g.op("Sqrt", {g.op("MatMul", {a, g.transposed(b)})});
    case 11: return g.op("Max", {a, b});
    case 12: return g.op("LRN", {a}, {{"size", std::int64_t{3}}});
    default: return g.project(g.op("Softmax", {g.op("Tanh", {a})}));
  }
}

}  // namespace

TEST_CASE("random graphs that mix halves and floats match the reference", "[large]") {
  const Runtime runtime(on_gpu({}, Precision::kFloat16));
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    Formulas g;
    const Shape shape = seed % 2 == 0 ? Shape{2, 8, 4, 4} : Shape{1, 5, 3, 3};
    std::vector values{g.input(shape), g.input(shape)};
    const auto recent = [&] {
      return values[values.size() - 1 - random() % std::min<std::size_t>(values.size(), 4)];
    };
    for (int layer = 0; layer < 12; ++layer) {
      const ValueId a = recent();
      const ValueId b = recent();
      values.push_back(random_layer(g, a, b, random()));
    }
    const Network network = g.finish({values.back(), values[6], recent()});
    const std::vector inputs{random_tensor(shape, seed, 0.5F, 2),
                             random_tensor(shape, seed + 1, 0.5F, 2)};
    const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
    const std::vector<Tensor> actual = runtime.load(network).run(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) check_each(actual[i], expected[i], 5e-3);
  }
}

TEST_CASE("the inner values of a formula may leave the range of f16", "[large]") {
  const Runtime runtime(on_gpu({}, Precision::kFloat16));
  check_formula(runtime, "RMS norm", 300, 500, [](Formulas& g, ValueId x) {
    return g.over_root(x, g.across("ReduceMean", g.with("Pow", x, 2)), 1e-6F);
  });
  check_formula(runtime, "L2 norm of small numbers", 1e-4F, 3e-4F, [](Formulas& g, ValueId x) {
    return g.over_root(x, g.across("ReduceSum", g.square(x)), 1e-12F);
  });
  check_formula(runtime, "local norm by pooling", 300, 500, [](Formulas& g, ValueId x) {
    return g.over_root(x,
                       g.op("AveragePool", {g.square(x)},
                            {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}}),
                       1);
  });
  check_formula(runtime, "norm by a product of squares", 300, 500,
                [](Formulas& g, ValueId x) { return g.over_root(x, g.project(g.square(x)), 1); });
  check_formula(runtime, "tiny factor before a product", 1, 2, [](Formulas& g, ValueId x) {
    return g.op("Log", {g.project(g.op("Abs", {g.with("Mul", x, 1e-9F)}))});
  });
  check_formula(runtime, "sum by a product", 300, 500, [](Formulas& g, ValueId x) {
    const ValueId sum = g.op("MatMul", {x, g.random_constant({32, 1}, 8, 8)});
    return g.op("Div", {x, sum});
  });
  check_formula(runtime, "softmax", 12, 14, [](Formulas& g, ValueId x) {
    const ValueId powers = g.op("Exp", {x});
    return g.op("Div", {powers, g.across("ReduceSum", powers)});
  });
  check_formula(runtime, "cube", 300, 500, [](Formulas& g, ValueId x) {
    return g.with("Div", g.op("Mul", {g.square(x), x}), 1e7F);
  });
  check_formula(runtime, "large factor", 300, 500,
                [](Formulas& g, ValueId x) { return g.op("Log", {g.with("Mul", x, 1e4F)}); });
  check_formula(runtime, "logarithm of a tail", -30, -20,
                [](Formulas& g, ValueId x) { return g.op("Log", {g.op("Sigmoid", {x})}); });
  check_formula(runtime, "tiny lower bound", -2, -1, [](Formulas& g, ValueId x) {
    return g.op("Log", {g.op("Clip", {x}, {{"min", 1e-12F}, {"max", 1.F}})});
  });
  check_formula(runtime, "Gram matrix", 300, 500, [](Formulas& g, ValueId x) {
    return g.op("Sqrt", {g.op("MatMul", {x, g.transposed(x)})});
  });
  for (const float mask : {-1e9F, -3.4e38F}) {
    check_formula(runtime, "masked row", 0, 1, [=](Formulas& g, ValueId x) {
      return g.op("Softmax",
                  {g.op("Add", {x, g.constant(float_tensor({4, 1, 1}, {0, mask, 0, mask}))})});
    });
  }
}

TEST_CASE("an input that is added to a product keeps its range and its digits",
          "[large][simulate]") {
  Formulas g;
  const ValueId x = g.input(kActivations);
  const ValueId large = g.input(kActivations);
  const auto less_large = [&](ValueId y) { return g.op("Sub", {g.op("Add", {y, large}), large}); };
  const ValueId joined =
      g.op("Concat", {g.conv(x, 4, 1, 1), g.op("Abs", {large})}, {{"axis", std::int64_t{1}}});
  const Network network =
      g.finish({less_large(g.project(x)), less_large(g.conv(x, 4, 1, 1)), g.op("Neg", {joined})});
  const std::vector inputs{random_tensor(kActivations, 1),
                           random_tensor(kActivations, 2, 7e4F, 8e4F)};
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = run(network, on_gpu({}, Precision::kFloat16), inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) check_each(actual[i], expected[i], 0, 2e-2);
}

TEST_CASE("values that lead to indices are exact in f16, on whichever device they end", "[large]") {
  Formulas g;
  const Shape shape{50, 2};
  const ValueId ids = g.graph.add_input("ids", DataType::kInt32, shape);
  const ValueId x = g.op("Cast", {ids}, {{"to", static_cast<std::int64_t>(DataType::kFloat32)}});
  const auto whole = [&](ValueId y) {
    return g.op("Cast", {y}, {{"to", static_cast<std::int64_t>(DataType::kInt32)}});
  };
  const ValueId moved =
      g.op("MatMul", {g.with("Add", x, 1), g.constant(float_tensor({2, 2}, {1, 2, 3, 1}))});
  const Network network =
      g.finish({whole(g.op("Floor", {g.with("Div", x, 7)})), whole(g.op("Abs", {moved}))});
  Tensor input(DataType::kInt32, shape);
  std::ranges::generate(input.values<std::int32_t>(),
                        [next = 2049]() mutable { return next += 7; });
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), {input});
  Config split = on_gpu({}, Precision::kFloat16);
  split.devices.emplace_back("reference");
  split.pins = {{"Cast_*", "reference"}, {"Floor_*", "reference"}};
  for (const Config& config : {on_gpu({}, Precision::kFloat16), split}) {
    const std::vector<Tensor> actual = run(network, config, {input});
    for (const int i : {0, 1}) CHECK(std::ranges::equal(actual[i].bytes(), expected[i].bytes()));
  }
}

TEST_CASE("the body of a network stays in f16, also before an ArgMax") {
  Formulas g;
  ValueId x = g.input(kActivations);
  for (int block = 0; block < 2; ++block) {
    const ValueId normal = g.over_root(x, g.across("ReduceMean", g.square(x)), 1e-6F);
    const ValueId scores = g.op("MatMul", {g.project(normal), g.transposed(g.project(normal))});
    const ValueId weights = g.op("Softmax", {g.with("Add", scores, -1e9F)});
    x = g.op("Add", {x, g.project(g.op("MatMul", {weights, g.project(normal)}))});
    const ValueId gated = g.op("Mul", {g.op("Gelu", {g.project(x)}), g.project(x)});
    x = g.op("Add", {x, g.project(gated)});
  }
  const ValueId best =
      g.op("TopK", {g.project(x)}, {{"axis", std::int64_t{3}}, {"k", std::int64_t{1}}});
  CHECK(exempt_layers(g.finish({best}), on_gpu({}, Precision::kFloat16)).empty());
}

TEST_CASE("a product of two inputs is filtered in float32, as for a covariance") {
  Formulas g;
  const ValueId both = g.op("Mul", {g.input(kActivations), g.input(kActivations)});
  const Network network = g.finish({g.conv(both, 4, 3, 3)});
  CHECK(exempt_layers(network, on_gpu({}, Precision::kFloat16)) ==
        std::vector<std::string>{"Conv"});
}

TEST_CASE("a layer's own precision overrules an exemption") {
  Formulas g;
  const Network network = g.finish({g.op("Floor", {g.project(g.input(kActivations))})});
  Config config = on_gpu({}, Precision::kFloat16);
  CHECK(exempt_layers(network, config) == std::vector<std::string>{"MatMul", "Floor"});
  config.layer_precisions = {{"*", Precision::kFloat16}};
  CHECK(exempt_layers(network, config).empty());
}

TEST_CASE("weights beyond f16 are never made infinite") {
  Formulas g;
  const Network network =
      g.finish({g.op("MatMul", {g.input({2, 4}), g.random_constant({4, 4}, 1e5F, 2e5F)})});
  Config config = on_gpu({}, Precision::kFloat16);
  CHECK(error_against_reference(network, config) < 1e-5);
  config.layer_precisions = {{"*", Precision::kFloat16}};
  CHECK_THROWS_WITH(Runtime(config).load(network), contains("exceed 65504"));
}

TEST_CASE("tensors around products, activations, residuals, pools and concatenations are halves",
          "[large]") {
  Formulas g;
  const ValueId x = g.input({1, 8, 6, 6});
  const ValueId residual = g.op("Relu", {g.op("Add", {g.conv(x, 8, 1, 1), x})});
  const ValueId gate = g.op("Sigmoid", {g.conv(residual, 8, 6, 6)});
  const ValueId gated = g.op("Mul", {g.op("Add", {g.conv(residual, 8, 1, 1), residual}), gate});
  const ValueId pooled = g.op("AveragePool", {gated}, {{"kernel_shape", Ints{3, 3}}});
  const ValueId joined =
      g.op("Concat", {pooled, g.op("Gelu", {g.conv(gated, 8, 3, 3)})}, {{"axis", std::int64_t{1}}});
  const ValueId normal = g.op("LayerNormalization", {g.op("Add", {g.project(joined), joined})});
  // A copy of a tensor shows how it was stored.
  std::vector<ValueId> copies;
  for (const ValueId value : {residual, gated, pooled, joined, normal})
    copies.push_back(g.op("Transpose", {value}, {{"perm", Ints{0, 1, 3, 2}}}));
  const Network network = g.finish(copies);
  for (const Tensor& output :
       run(network, on_gpu({}, Precision::kFloat16), random_inputs(network))) {
    check_each(output, output.converted(DataType::kFloat16).converted(DataType::kFloat32), 0);
  }
}

}  // namespace tandem::test
