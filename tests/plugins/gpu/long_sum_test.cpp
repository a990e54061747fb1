// Sums keep their digits at any length, whether one kernel takes them or several stages.
#include "extremes.hpp"

namespace tandem::test {
namespace {

Tensor sevens(const Shape& shape) { return random_tensor(shape, 1, 0.7F, 0.7F); }

void check_sums(const Network& network, const std::vector<Tensor>& inputs, double floor = 0) {
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
    const std::vector<Tensor> actual = run(network, on_gpu({}, precision), inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO("output " << i << (precision == Precision::kFloat16 ? " in f16" : ""));
      check_each(actual[i], expected[i], 1e-5, floor);
    }
  }
}

}  // namespace

TEST_CASE("a long row is reduced without drift", "[large]") {
  for (const Shape& shape :
       {Shape{2, 16'000, 3}, Shape{2, 20'001, 3}, Shape{1, (1 << 20) + 5, 1}}) {
    INFO("length " << shape[1]);
    GraphMaker g;
    const auto x = g.input(shape);
    std::vector<graph::ValueId> outputs;
    for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "Softmax"}) {
      outputs.push_back(g.op(op, {x}, {{"axis", std::int64_t{1}}}));
    }
    // With one larger element, the softmax too adds up a number that is no power of two.
    Tensor input = sevens(shape);
    input.values<float>().back() = 1;
    check_sums(g.finish(outputs), {input});
  }
}

TEST_CASE("a long row far from zero is normalised without drift", "[large]") {
  for (const Shape& shape : {Shape{2, 16'000}, Shape{2, 20'001}, Shape{1, (1 << 20) + 5}}) {
    INFO("length " << shape[1]);
    GraphMaker g;
    const auto x = g.input(shape);
    const auto scale = g.random_constant({shape[1]});
    const Network network =
        g.finish({g.op("LayerNormalization", {x}), g.op("LayerNormalization", {x, scale}),
                  g.op("LayerNormalization", {x, scale, scale})});
    check_sums(network, {random_tensor(shape, 1, 999, 1001)}, 2e-6);
  }
}

TEST_CASE("a large window is averaged without drift", "[large]") {
  for (const Shape& shape : {Shape{1, 5, 90, 90}, Shape{1, 1, 1024, 1024}, Shape{2, 2, 2, 70'000},
                             Shape{1, 2, 70'000, 1}}) {
    INFO("height " << shape[2]);
    GraphMaker g;
    const auto mean =
        g.op("AveragePool", {g.input(shape)}, {{"kernel_shape", Ints{shape[2], shape[3]}}});
    check_sums(g.finish({mean}), {sevens(shape)});
  }
}

TEST_CASE("a window that is taken in two stages keeps its padding and strides", "[large]") {
  GraphMaker g;
  const Shape shape{2, 3, 110, 190};
  const auto x = g.input(shape);
  graph::Attributes window{{"kernel_shape", Ints{100, 90}},
                           {"strides", Ints{9, 7}},
                           {"dilations", Ints{1, 2}},
                           {"pads", Ints{3, 0, 5, 2}},
                           {"ceil_mode", std::int64_t{1}}};
  std::vector outputs{g.op("MaxPool", {x}, window), g.op("AveragePool", {x}, window)};
  window["count_include_pad"] = std::int64_t{1};
  outputs.push_back(g.op("AveragePool", {x}, window));
  check_sums(g.finish(outputs), {random_tensor(shape, 1, 0, 1)});
}

TEST_CASE("a very long product is added up in pieces", "[large]") {
  for (const std::int64_t depth : {8192, 300'001}) {
    INFO("depth " << depth);
    GraphMaker g;
    const auto x = g.input({2, depth});
    const auto stack = g.op("MatMul", {x, g.input({2, depth, 3})});
    const auto gemm = g.op("Gemm", {x, g.random_constant({5, depth}, 0, 1), g.random_constant({5})},
                           {{"transB", std::int64_t{1}}, {"alpha", 0.5F}});
    const Network network = g.finish({stack, g.op("Sqrt", {gemm})});
    const std::vector inputs{sevens({2, depth}), sevens({2, depth, 3})};
    const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
    for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
      const std::vector<Tensor> actual = run(network, on_gpu({}, precision), inputs);
      for (const int i : {0, 1})
        check_each(actual[i], expected[i], precision == Precision::kFloat16 ? 1e-3 : 1e-5);
    }
  }
}

}  // namespace tandem::test
