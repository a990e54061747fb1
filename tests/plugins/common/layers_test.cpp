// Parsing and fusing layers, and moving them to another shape.
#include <cmath>
#include <tandem/common/layer_graph.hpp>

#include "backends/abi_graph.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

using common::Function;
using common::LayerGraph;
using common::Op;
using Nodes = std::vector<std::uint32_t>;

/// A graph as a plugin gets it.
struct Partition {
  Partition(const GraphMaker& maker, const std::vector<graph::ValueId>& outputs)
      : source(with_outputs(maker.graph, outputs)), abi(source), view(abi.abi()) {}

  static graph::Graph with_outputs(graph::Graph made, const std::vector<graph::ValueId>& outputs) {
    for (const graph::ValueId output : outputs)
      made.outputs.push_back({"y" + std::to_string(output), output});
    return made;
  }

  LayerGraph fused() const {
    return {view, [](const common::Layer&) { return true; }};
  }

  graph::Graph source;
  backends::AbiGraph abi;
  sdk::Graph view;
};

/// Relu(x * w + y), sliced from its last row on.
Partition dense_layer(const Shape& x, const Shape& y) {
  GraphMaker g;
  const auto left = g.input(x);
  const auto term = g.input(y);
  const auto sum = g.op("Add", {g.op("MatMul", {left, g.random_constant({x[1], 4})}), term});
  const std::int64_t last = g.shape(sum)[0] - 1;
  return {g,
          {g.op("Slice", {g.op("Relu", {sum})},
                {{"starts", graph::Ints{last, 0}},
                 {"steps", graph::Ints{1, 1}},
                 {"shape", graph::Ints{1, 4}}})}};
}

}  // namespace

TEST_CASE("a layer holds its node's attributes, and its third input as a bias or an addend") {
  GraphMaker g;
  const auto conv = g.conv(g.input({1, 4, 9, 9}), 4, 3, 1,
                           {{"strides", graph::Ints{2, 1}}, {"pads", graph::Ints{1, 0, 2, 0}}});
  const auto gemm = [&](const Shape& c, float beta) {
    return g.op("Gemm", {g.input({2, 3}), g.input({3, 5}), g.input(c)}, {{"beta", beta}});
  };
  const Partition partition(g,
                            {conv, gemm({1, 5}, 1), gemm({2, 1}, 1), gemm({5}, 2), gemm({5}, 0)});
  const std::vector<common::Layer> layers = partition.fused().layers;
  REQUIRE(layers.size() == 5);
  CHECK((layers[0].op == Op::kConv && layers[0].has(common::kProduct) && layers[0].bias));
  const common::WindowAxis& y = layers[0].window.y;
  CHECK((y.taps == 3 && y.stride == 2 && y.pad == 1 && y.pad_end == 2));
  CHECK(layers[0].window.x.is_trivial());
  CHECK((layers[1].bias && !layers[1].addend));
  CHECK((!layers[2].bias && layers[2].addend));
  CHECK((!layers[3].bias && layers[3].addend && layers[3].addend_scale == 2));
  CHECK((!layers[4].bias && !layers[4].addend && layers[4].inputs.size() == 2));
}

TEST_CASE("an operator that has no typed layer is declined") {
  GraphMaker g;
  const auto y = g.op("Relu", {g.input({4})});
  g.graph.nodes.back().domain = "vendor";
  const Partition partition(g, {y});
  CHECK_THROWS_AS(partition.fused(), sdk::Unsupported);
}

TEST_CASE("a product takes its bias, a residual and a swish, as far as the plugin can") {
  GraphMaker g;
  const auto x = g.input({3, 4});
  const auto biased =
      g.op("Add", {g.random_constant({4}), g.op("MatMul", {x, g.random_constant({4, 4})})});
  const auto sum = g.op("Add", {x, biased});
  const Partition partition(g, {g.op("Mul", {sum, g.op("Sigmoid", {sum})})});

  const LayerGraph all = partition.fused();
  REQUIRE(all.layers.size() == 1);
  const common::Layer& layer = all.layers[0];
  CHECK(layer.nodes == Nodes{0, 1, 2, 3, 4});
  CHECK((layer.bias->is_constant() && layer.addend == layer.inputs[0]));
  CHECK(layer.activation.function == Function::kSwish);
  CHECK(all.is_output(layer.output));
  CHECK(all.readers(layer.inputs[0]).size() == 2);
  CHECK(all.sole_reader(layer.inputs[1]) == 0U);

  const LayerGraph some(partition.view, [](const common::Layer& fused) { return !fused.addend; });
  REQUIRE(some.layers.size() == 2);
  CHECK((some.layers[0].nodes == Nodes{0, 1} && !some.layers[0].addend));
  CHECK(some.layers[1].nodes == Nodes{2, 3, 4});
  CHECK(LayerGraph(partition.view, [](const common::Layer&) { return false; }).layers.size() == 5);
}

TEST_CASE("nothing is fused over an output, a second reader, an activation or a broadcast") {
  GraphMaker g;
  const auto product = [&] { return g.op("MatMul", {g.input({1, 3}), g.random_constant({3, 4})}); };
  const auto output = product();
  const auto shared = product();
  const Partition partition(g, {output, g.op("Relu", {output}), g.op("Relu", {shared}),
                                g.op("Tanh", {shared}), g.op("Add", {product(), g.input({5, 4})}),
                                g.op("Add", {g.op("Relu", {product()}), g.input({1, 4})})});
  // Only the last Relu joins its product.
  CHECK(partition.fused().layers.size() == partition.view.node_count() - 1);
}

TEST_CASE("element-wise layers form a chain until their result is broadcast") {
  GraphMaker g;
  const auto x = g.input({1, 4});
  const auto scaled = g.op("Relu", {g.op("Div", {g.input({1}), g.op("Exp", {x})})});
  const auto gated = g.op("Mul", {g.op("Tanh", {scaled}), x});
  const Partition partition(g, {g.op("Add", {gated, g.input({3, 4})})});
  const LayerGraph fused = partition.fused();
  REQUIRE(fused.layers.size() == 2);
  const std::vector<common::Link>& chain = fused.layers[0].chain;
  REQUIRE(chain.size() == 3);
  CHECK((chain[0].op == Op::kDiv && chain[0].is_reversed && chain[0].activation.alpha == 0));
  CHECK((!chain[1].operand && chain[1].activation.function == Function::kTanh));
  CHECK((chain[2].operand == fused.layers[0].inputs[0] && !chain[2].is_reversed));
}

TEST_CASE("the deeper of two products takes their sum") {
  GraphMaker g;
  const auto x = g.input({1, 2, 3, 3});
  const auto path = g.conv(g.conv(x, 2, 1, 1), 2, 1, 1);
  const Partition partition(g, {g.op("Add", {g.conv(x, 2, 1, 1), path})});
  CHECK(partition.fused().layers.back().nodes == Nodes{1, 3});
}

TEST_CASE("layers move to another shape only while their fusions hold") {
  const Partition first = dense_layer({1, 3}, {1, 1});
  LayerGraph fused = first.fused();
  REQUIRE(fused.layers[0].nodes == Nodes{0, 1, 2});
  const Partition taller = dense_layer({6, 3}, {6, 4});
  REQUIRE(fused.rebind(taller.view));
  CHECK(fused.layers[0].addend->dim(0) == 6);
  CHECK(fused.layers[1].starts[0] == 5);
  CHECK_FALSE(fused.rebind(dense_layer({1, 3}, {6, 4}).view));

  // A term of one row is a bias, and stays one only while it has one row.
  const Partition one_row = dense_layer({1, 3}, {1, 4});
  CHECK(one_row.fused().rebind(dense_layer({6, 3}, {1, 4}).view));
  CHECK_FALSE(one_row.fused().rebind(taller.view));
}

TEST_CASE("each function's formula is the reference's") {
#define TANDEM_NAME(name, ...) #name,
  for (const std::string name : {TANDEM_FUNCTION_OPERATORS(TANDEM_NAME) "Relu"}) {
#undef TANDEM_NAME
    CAPTURE(name);
    GraphMaker g;
    const auto y = g.op(name, {g.input({16})});
    const common::Activation activation = Partition(g, {y}).fused().layers[0].activation;
    const common::FunctionInfo& info = common::info(activation.function);
    const Tensor x = random_tensor({16}, 1, info.low, info.high);
    std::vector<float> results = floats(x);
    for (float& element : results) element = static_cast<float>(activation(element));
    const Tensor expected = run(g.finish({y}), on_devices({"reference"}), {x}).at(0);
    CHECK(relative_error(float_tensor({16}, results), expected) < 1e-6);
  }
}

}  // namespace tandem::test
