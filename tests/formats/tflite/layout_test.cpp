// The file's layout is kept at the edges, and costs nothing inside.
#include <algorithm>
#include <numeric>
#include <random>

#include "formats/tflite/import.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

const Options kPlainConv{kConvOptions, {kSame, 1, 1}};

int conv(FileMaker& m, int x, const Shape& weights) {
  return m.op(kConv, {x, m.constant(random_tensor(weights, m.tensors.size()))}, kPlainConv);
}

/// A tensor that is really moved, to compare with the importer's bookkeeping.
struct Plain {
  void transpose(const Shape& permutation) {
    const Plain before = *this;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = before.shape[permutation[axis]];
    for (std::size_t to = 0; to < values.size(); ++to) {
      Shape place(shape.size());
      for (std::size_t axis = shape.size(), rest = to; axis-- > 0; rest /= shape[axis])
        place[permutation[axis]] = rest % shape[axis];
      std::size_t from = 0;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        from = from * before.shape[axis] + place[axis];
      values[to] = before.values[from];
    }
  }

  Shape shape;
  std::vector<float> values;
};

TEST_CASE("random chains of reshapes and transposes give the elements in the file's order") {
  const Runtime runtime(on_devices({"reference"}));
  std::mt19937 random;
  const auto random_shape = [&](std::size_t rank) {
    Shape shape(rank, 1);
    for (const int factor : {2, 2, 2, 3, 3}) shape[random() % rank] *= factor;
    return shape;
  };
  for (int round = 0; round < 300; ++round) {
    CAPTURE(round);
    const std::vector inputs{random_tensor(random_shape(4), round)};
    Plain plain{inputs[0].shape(), floats(inputs[0])};
    FileMaker m;
    int x = m.input(plain.shape);
    if (round % 5 == 0) x = m.constant(inputs[0]);
    for (int step = 0; step < 6; ++step) {
      if (plain.shape.size() == 4 && random() % 2 == 0) x = m.channels_first(x);
      if (random() % 2 == 0) {
        plain.shape = random_shape(1 + random() % 5);
        x = m.op(kReshape, {x, m.list({plain.shape.begin(), plain.shape.end()})});
        continue;
      }
      Shape permutation(plain.shape.size());
      std::iota(permutation.begin(), permutation.end(), 0);
      std::ranges::shuffle(permutation, random);
      plain.transpose(permutation);
      x = m.op(kTranspose, {x, m.list({permutation.begin(), permutation.end()})});
    }
    // Wherever a row of 12 falls among the axes, weights that pick its elements give it back.
    std::vector<float> identity(144);
    for (int i = 0; i < 12; ++i) identity[13 * i] = 1;
    m.op(kFullyConnected, {x, m.numbers({12, 12}, identity)});
    m.outputs.push_back(x);
    const auto outputs = runtime.load(m.load()).run(inputs);
    REQUIRE(floats(outputs[0]) == plain.values);
    REQUIRE(floats(outputs[1]) == plain.values);
    REQUIRE(outputs[1].shape() == plain.shape);
  }
}

TEST_CASE("a classifier is transposed only at its input") {
  FileMaker m;
  const int features = conv(m, m.input({2, 4, 5, 3}), {6, 3, 3, 3});
  const int means = m.op(kReshape, {m.op(kMean, {features, m.list({1, 2})}), m.list({2, 1, 1, 6})});
  int x = m.op(kMul, {m.op(kLogistic, {conv(m, means, {6, 1, 1, 6})}), features});
  x = m.op(kAdd, {x, m.constant(random_tensor({5, 6}, 1))});
  x = m.op(kConcatenation, {x, features}, {kConcatenationOptions, {3}});
  x = conv(m, x, {2, 1, 1, 12});
  m.op(kFullyConnected,
       {m.op(kReshape, {x, m.list({2, -1})}), m.constant(random_tensor({7, 40}, 3))});
  const Network network = m.load();
  CHECK(count_layers(network, "Transpose") == 1);
  CHECK(network.inputs()[0].shape == Shape{2, 4, 5, 3});
  CHECK(network.outputs()[0].shape == Shape{2, 7});
}

TEST_CASE("one-dimensional convolutions are transposed only at the edges") {
  FileMaker m;
  int x = m.input({2, 9, 4});
  for (int layer = 0; layer < 3; ++layer) {
    x = conv(m, m.op(kExpandDims, {x, m.list({-3})}), {4, 1, 3, 4});
    x = m.op(kAdd, {m.op(kReshape, {x, m.list({2, 9, 4})}), m.constant(random_tensor({4}, 1))});
  }
  CHECK(count_layers(m.load(), "Transpose") == 2);
}

TEST_CASE("the transposes around a channels-first model disappear") {
  FileMaker m;
  const int x = m.op(kTranspose, {m.input({1, 3, 4, 5}), m.list({0, 2, 3, 1})});
  m.op(kTranspose, {conv(m, x, {6, 3, 3, 3}), m.list({0, 3, 1, 2})});
  CHECK(Internals::graph(m.load()).nodes.size() == 1);
}

TEST_CASE("an input's value can decide a shape") {
  FileMaker m;
  const int x = m.input({2, 6});
  const int shape = m.input({2});
  m.tensors[shape].type = DataType::kInt32;
  m.op(kReshape, {x, shape});
  const Model model = Runtime(on_devices({"cpu"})).load(m.load());
  const Tensor data = random_tensor({2, 6}, 1);
  for (const std::int64_t rows : {3, 4}) {
    const Tensor wanted = float_tensor({2}, {static_cast<float>(rows), -1});
    const Tensor result = model.run({data, wanted.converted(DataType::kInt32)})[0];
    CHECK(result.shape() == Shape{rows, 12 / rows});
    CHECK(floats(result) == floats(data));
  }
}

TEST_CASE("open dimensions come from the caller, and all shapes share the weights") {
  FileMaker m;
  const int x = conv(m, m.input({-1, -1, 4, 3}), {2, 3, 3, 3});
  constexpr DataType kInt32 = DataType::kInt32;
  const int batch =
      m.op(kStridedSlice, {m.op(kShape, {x}, {}, kInt32), m.list({0}), m.list({1}), m.list({1})},
           {kStridedSliceOptions, {0, 0, 0, 0, 1}}, kInt32);
  const int rest = m.constant(float_tensor({}, {-1}).converted(kInt32));
  m.op(kReshape, {x, m.op(kPack, {batch, rest}, {}, kInt32)});

  CHECK(m.load().inputs()[0].shape == Shape{-1, -1, 4, 3});
  CHECK_THROWS_WITH(m.load({{"t0", {1, 5, 5, 3}}}), contains("cannot be 1x5x5x3"));
  const Network network = m.load({{"t0", {3, 5, 4, 3}}});
  CHECK(network.outputs()[0].shape == Shape{3, 40});
  CHECK(count_layers(network, "Concat") == 0);

  const graph::Source source = tflite::open(m.path());
  const auto weights_id = [&](const Shape& shape) {
    const graph::Graph graph = source.build({{shape}});
    const auto layer = std::ranges::find(graph.nodes, "Conv", &graph::Node::op);
    return graph.values[layer->inputs[1]].constant->id();
  };
  CHECK(weights_id({1, 4, 4, 3}) == weights_id({2, 7, 4, 3}));
}

}  // namespace
}  // namespace tandem::test
