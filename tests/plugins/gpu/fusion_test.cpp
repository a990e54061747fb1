// How many launches a graph takes, and that saving them changes no result.
#include "helpers.hpp"

namespace tandem::test {
namespace {

const graph::Attributes kChannels{{"axis", std::int64_t{1}}};

/// Launches other than the copies that bring an input in and take an output out.
int inner_launches(const Network& network) {
  const Methods methods = checked_launches(network, on_gpu({{"chain", "false"}}));
  const bool copies_out = methods.back().starts_with("map");
  return static_cast<int>(methods.size()) - 1 - (copies_out ? 1 : 0);
}

}  // namespace

TEST_CASE("a residual block with a projection takes two launches") {
  GraphMaker g;
  const auto x = g.input({2, 8, 5, 7});
  const auto shortcut = g.conv(x, 12, 1, 1);
  const auto path =
      g.conv(g.op("Relu", {g.conv(x, 8, 1, 1)}), 12, 1, 3, {{"pads", Ints{0, 1, 0, 1}}});
  CHECK(inner_launches(g.finish({g.op("Relu", {g.op("Add", {shortcut, path})})})) == 2);
}

TEST_CASE("swish joins the convolution before it") {
  GraphMaker g;
  const auto y = g.conv(g.input({1, 4, 5, 5}), 6, 1, 1);
  CHECK(inner_launches(g.finish({g.op("Mul", {g.op("Sigmoid", {y}), y})})) == 1);
}

TEST_CASE("a matrix product takes its bias, a residual and an activation") {
  GraphMaker g;
  const auto x = g.op("Relu", {g.input({2, 5, 8})});
  const Shape weights = GENERATE(Shape{8, 8}, Shape{2, 8, 8});
  const auto y =
      g.op("Add", {g.op("MatMul", {x, g.random_constant(weights)}), g.random_constant({8})});
  const Network network = g.finish({g.op("Gelu", {g.op("Add", {x, y})})});
  CHECK(checked_launches(network, on_gpu({{"chain", "false"}})).size() == 2);
}

TEST_CASE("a matrix product adds a term of any shape and origin") {
  GraphMaker g;
  const auto x = g.input({2, 5, 8});
  const auto biased = [&](graph::ValueId bias) {
    return g.op("Add", {g.op("MatMul", {x, g.random_constant({8, 6})}), bias});
  };
  std::vector<graph::ValueId> outputs;
  for (const Shape& shape : {Shape{6}, Shape{5, 1}, Shape{2, 1, 6}, Shape{2, 5, 6}}) {
    for (const auto term :
         {g.input(shape), g.op("Relu", {g.input(shape)}), g.random_constant(shape)})
      outputs.push_back(g.op("Add", {biased(g.random_constant({6})), term}));
  }
  const auto gemm =
      g.op("Gemm", {g.input({5, 8}), g.random_constant({8, 6}), g.input({6})}, {{"alpha", 0.5F}});
  outputs.push_back(g.op("Add", {gemm, g.input({5, 6})}));
  checked_launches(g.finish(outputs), on_gpu());
}

TEST_CASE("a chain of element-wise layers takes one launch") {
  GraphMaker g;
  const auto x = g.input({2, 3, 7});
  const auto mish = g.op("Mul", {x, g.op("Tanh", {g.op("Softplus", {x})})});
  const auto scaled =
      g.op("Div", {g.op("Sub", {g.random_constant({}), mish}), g.random_constant({1}, 2, 3)});
  const auto y = g.op(
      "Relu",
      {g.op("Add", {g.op("Mul", {scaled, g.random_constant({3, 1})}), g.random_constant({7})})});
  CHECK(checked_launches(g.finish({y}), on_gpu()).size() == 1);
}

TEST_CASE("element-wise layers that branch, meet and pass through views take one launch") {
  GraphMaker g;
  const auto x = g.input({2, 6, 4});
  const auto y = g.op("Sub", {g.op("Transpose", {g.op("Tanh", {x})}, {{"perm", Ints{0, 2, 1}}}),
                              g.random_constant({6})});
  const auto gate = g.op("Sigmoid", {g.op("Mul", {y, g.random_constant({4, 1})})});
  const auto z = g.op("Reshape", {g.op("Sub", {g.op("Abs", {y}), gate})}, {{"shape", Ints{2, 24}}});
  CHECK(
      checked_launches(g.finish({g.op("Add", {z, g.random_constant({2, 24})})}), on_gpu()).size() ==
      1);
}

TEST_CASE("an expression with more tensors than a launch reads is computed in parts") {
  GraphMaker g;
  auto y = g.input({3, 5});
  for (int i = 0; i < 9; ++i) y = g.op(i % 2 == 0 ? "Sub" : "Mul", {g.random_constant({3, 5}), y});
  CHECK(checked_launches(g.finish({y}), on_gpu({{"chain", "false"}})).size() == 3);
}

TEST_CASE("comparisons, casts and Where join an expression") {
  GraphMaker g;
  const auto to = [](DataType type) {
    return graph::Attributes{{"to", static_cast<std::int64_t>(type)}};
  };
  const auto x = g.input({3, 10});
  const auto is_small =
      g.op("And", {g.op("Less", {x, g.random_constant({10})}),
                   g.op("LessOrEqual", {g.random_constant({}, -0.6F, -0.5F), x})});
  const auto y = g.op("Where", {is_small, x, g.op("Mul", {x, g.random_constant({3, 1})})});
  const auto z = g.op("Sub", {g.op("Tanh", {y}), g.random_constant({})});
  CHECK(checked_launches(g.finish({z}), on_gpu()).size() == 1);

  // A mask that is an output too is in memory as bools, and two choices that are both computed
  // do not fit one expression.
  const auto mask = g.op("Less", {x, g.random_constant({})});
  const auto whole =
      g.op("Cast", {g.op("Mul", {x, g.random_constant({}, 5, 9)})}, to(DataType::kInt64));
  const auto sum = g.op("Add", {g.op("Cast", {whole}, to(DataType::kFloat32)),
                                g.op("Cast", {mask}, to(DataType::kFloat32))});
  const auto either = g.op("Where", {g.op("Cast", {whole}, to(DataType::kBool)), g.op("Tanh", {x}),
                                     g.op("Sigmoid", {x})});
  const auto numbers = g.op("Where", {mask, g.random_constant({}), g.random_constant({})});
  checked_launches(g.finish({mask, sum, either, numbers}), on_gpu());
}

TEST_CASE("a small result computes what it broadcasts") {
  GraphMaker g;
  const auto x = g.input({2, 3, 8});
  const auto largest = g.op("ReduceMax", {g.op("Mul", {x, x})}, {{"axis", 2}});
  const auto y = g.op("Div", {x, g.op("Add", {largest, g.random_constant({}, 1, 2)})});
  CHECK(checked_launches(g.finish({y}), on_gpu({{"chain", "false"}})).size() == 2);
}

TEST_CASE("squeeze-and-excite takes two steps", "[large][coherent]") {
  const bool is_dense = GENERATE(false, true);
  GraphMaker g;
  const auto x = g.conv(g.input({2, 4, 13, 11}), 36, 1, 1);
  auto y = g.op("AveragePool", {x}, {{"kernel_shape", Ints{13, 11}}});
  if (is_dense) {
    y = g.op("Reshape", {y}, {{"shape", Ints{2, 36}}});
    y = g.op("Relu", {g.op("MatMul", {y, g.random_constant({36, 5})})});
    y = g.op("Gemm", {y, g.random_constant({36, 5}), g.random_constant({36})}, {{"transB", 1}});
    y = g.op("Reshape", {g.op("HardSigmoid", {y})}, {{"shape", Ints{2, 36, 1, 1}}});
  } else {
    y = g.op("Sigmoid", {g.conv(g.op("HardSwish", {g.conv(y, 9, 1, 1)}), 36, 1, 1)});
  }
  const auto scaled = g.op("Relu", {g.op("Mul", {y, x})});
  const Network network = g.finish({g.conv(scaled, 4, 1, 1)});
  const Precision precision = is_dense ? Precision::kFloat16 : Precision::kFloat32;
  const Methods methods = checked_launches(network, on_gpu({{"chain", "false"}}, precision));
  CHECK(count_of(methods, "excitation") == 2);
  CHECK(count_of(methods, "product") == 2);
  if (has_coherent_groups()) checked_launches(network, on_gpu({{"chain", "true"}}, precision));
  if (is_dense) return;
  CHECK(count_of(checked_launches(network, on_gpu({{"local_memory", "false"}})), "excitation") ==
        0);
  // Behind three channels, its place in a concatenation is not aligned.
  checked_launches(g.finish({g.op("Concat", {g.conv(x, 3, 1, 1), scaled}, kChannels)}), on_gpu());
  // The gates have a second reader.
  CHECK(count_of(checked_launches(g.finish({scaled, y}), on_gpu()), "excitation") == 0);
}

TEST_CASE("a reduction takes the square before it and the root after it") {
  GraphMaker g;
  const auto x = g.input({2, 9, 8});
  const auto sum = g.op("ReduceSum", {g.op("Mul", {x, x})}, {{"axis", GENERATE(1, 2)}});
  CHECK(checked_launches(g.finish({g.op("Sqrt", {sum})}), on_gpu()).size() == 1);
}

TEST_CASE("a product takes a residual and an activation from behind a transpose") {
  GraphMaker g;
  const auto x = g.conv(g.input({1, 4, 3, 5}), 8, 1, 1);
  const auto tokens = g.op("Transpose", {x}, {{"perm", Ints{0, 2, 3, 1}}});
  const auto mixed = g.op("MatMul", {tokens, g.random_constant({8, 8})});
  const auto y = g.op("Add", {x, g.op("Transpose", {mixed}, {{"perm", Ints{0, 3, 1, 2}}})});
  CHECK(inner_launches(g.finish({g.conv(g.op("Relu", {y}), 4, 1, 1)})) == 3);
}

TEST_CASE("a softmax between products scales and masks, and nothing is copied after it") {
  GraphMaker g;
  const auto x = g.op("Relu", {g.input({1, 2, 4, 8})});
  const auto scores = g.op("MatMul", {x, g.random_constant({1, 2, 8, 4})});
  const auto mask = g.random_constant({4, 4});
  const bool is_scaled = GENERATE(false, true);
  const auto masked =
      g.op("Add",
           {is_scaled ? g.op("Div", {scores, g.random_constant({2, 1, 1}, 2, 3)}) : scores, mask});
  const auto mixed = g.op("MatMul", {g.op("Softmax", {masked}, {{"axis", std::int64_t{3}}}),
                                     g.random_constant({1, 2, 4, 8})});
  const auto heads = g.op("Transpose", {mixed}, {{"perm", Ints{0, 2, 1, 3}}});
  const auto joined = g.op("Reshape", {heads}, {{"shape", Ints{1, 4, 16}}});
  const Network network = g.finish({g.op("MatMul", {joined, g.random_constant({16, 4})})});
  // The Relu, three products and the softmax.
  CHECK(checked_launches(network, on_gpu({{"chain", "false"}})).size() == 5);
}

TEST_CASE("a value with another reader is not fused away") {
  GraphMaker g;
  const auto t = g.conv(g.input({1, 4, 3, 3}), 4, 1, 1);
  const auto gate = g.op("Sigmoid", {t});
  checked_launches(g.finish({g.op("Add", {g.op("Relu", {t}), t})}), on_gpu());
  checked_launches(g.finish({g.op("Add", {t, t})}), on_gpu());
  checked_launches(g.finish({t, g.op("Relu", {t})}), on_gpu());
  checked_launches(g.finish({gate, g.op("Mul", {t, gate})}), on_gpu());
}

TEST_CASE("branches share a launch and write straight into nested concatenations") {
  GraphMaker g;
  const auto x = g.input({2, 8, 4, 5});
  const auto inner = g.op(
      "Concat", {g.conv(x, 3, 1, 1), g.conv(x, 6, 5, 5, {{"pads", Ints{2, 2, 2, 2}}})}, kChannels);
  const auto outer = g.op("Concat", {g.conv(x, 7, 1, 1), inner}, kChannels);
  CHECK(inner_launches(g.finish({g.conv(outer, 4, 1, 1)})) == 2);
}

TEST_CASE("a part of a concatenation can be repeated, read elsewhere and be an output") {
  GraphMaker g;
  const auto x = g.input({2, 4, 3, 3});
  const auto part = g.conv(x, 5, 1, 1);
  const auto twice = g.op("Concat", {part, x, part}, kChannels);
  const auto again = g.op("Concat", {g.conv(part, 4, 1, 1), part}, kChannels);
  checked_launches(g.finish({twice, again, part}), on_gpu());
}

TEST_CASE("more branches than a launch holds are all computed") {
  GraphMaker g;
  const auto x = g.input({1, 4, 3, 3});
  std::vector<graph::ValueId> branches;
  for (int channels = 1; channels <= 11; ++channels) branches.push_back(g.conv(x, channels, 1, 1));
  CHECK(inner_launches(g.finish({g.op("Concat", branches, kChannels)})) == 2);
}

TEST_CASE("a method is followed where it can be, and refused with a reason elsewhere") {
  const auto with_method = [](const char* method, std::int64_t stride) {
    GraphMaker g;
    const auto y = g.conv(g.input({1, 4, 7, 5}), 6, 3, 3, {{"strides", Ints{stride, 1}}});
    g.graph.nodes[0].hints["method"] = method;
    return g.finish({y});
  };
  const auto warnings = [](const Network& network, const Config& config) {
    std::string all;
    const Plan plan = Runtime(config).plan(network);
    for (const std::string& warning : plan.layers[0].warnings) all += warning;
    return all;
  };
  CHECK(count_of(checked_launches(with_method("winograd", 1), on_gpu({{"chain", "false"}})),
                 "winograd") == 2);
  CHECK(count_of(checked_launches(with_method("direct", 1), on_gpu()), "direct") == 1);
  CHECK(count_of(checked_launches(with_method("gemm", 1), on_gpu({{"chain", "false"}})),
                 "staged") == 1);
  CHECK(warnings(with_method("winograd", 1), on_gpu()).empty());
  CHECK_THAT(warnings(with_method("winograd", 2), on_gpu()), contains("no stride"));
  CHECK_THAT(warnings(with_method("winograd", 1), on_gpu({}, Precision::kFloat16)),
             contains("half precision"));
  CHECK_THAT(warnings(with_method("gemm", 1), on_gpu({{"local_memory", "false"}})),
             contains("local memory"));
  CHECK_THAT(warnings(with_method("gemm", 1), on_gpu({}, Precision::kBfloat16)), contains("f16"));
}

}  // namespace tandem::test
