// Sizes as expressions: their arithmetic, proofs and guards, and their evaluation for other sizes.
#include <random>

#include "graph/generated.hpp"
#include "graph/sizes.hpp"
#include "support/catch.hpp"

namespace tandem::graph {
namespace {

/// A graph with one input, all of whose axes are open.
struct OpenAxes {
  explicit OpenAxes(const Shape& sample)
      : dims(symbols->add_input(Shape(sample.size(), kOpen), sample, {"a", "b", "c"})) {
    graph.add_input("x", DataType::kFloat32, dims);
  }

  /// Unset where a guard fails.
  std::optional<std::int64_t> evaluate(const Dim& dim, const Shape& shape) {
    add_elements(graph, "size", DataType::kInt64, {}, {dim});
    const SizeProgram program(graph);
    const auto sizes = program.evaluate(std::vector{GivenInput{shape}});
    return sizes ? std::optional((*sizes)[dim]) : std::nullopt;
  }

  std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>();
  Dims dims;
  Graph graph;
};

TEST_CASE("equal sizes are proved equal without a guard") {
  const OpenAxes open({7, 9});
  const Dim a = open.dims[0], b = open.dims[1];
  CHECK(surely_equal((a + b) * (a - b), a * a - b * b));
  CHECK(surely_equal(((a - 1) / 2 + 1 - 1) / 2 + 1, (a + 3) / 4));
  CHECK(surely_equal(a * (b + 2) * 384 / (12 * (b + 2)), 32 * a));
  CHECK(surely_equal(min(a, INT64_MAX), a));
  CHECK(surely_equal(max(a, b), max(b, a)));
  CHECK((a != -1 && a > 0 && 2 * a != 7));
  CHECK_FALSE(surely_equal(a, 7));
  CHECK(open.symbols->guards().empty());
  CHECK(formula_of((a + 3) / 4) == "(a + 3) / 4");
}

TEST_CASE("a comparison that depends on the sizes becomes a guard") {
  OpenAxes open({64, 64, 5});
  const Dim a = open.dims[0], b = open.dims[1], c = open.dims[2];
  open.symbols->enter_layer("add");
  REQUIRE((a == b && a % 32 == 0 && c < 10));
  CHECK(open.symbols->guards()[0].text() == "layer 'add' needs b = a");
  CHECK(surely_equal(b / 3 * c, a / 3 * c));
  CHECK(open.evaluate(b * c, {96, 96, 1}) == 96);
  CHECK_FALSE(open.evaluate(a, {96, 64, 1}));
  CHECK_FALSE(open.evaluate(a, {48, 48, 1}));
  CHECK_FALSE(open.evaluate(a, {96, 96, 10}));
  CHECK_FALSE(open.evaluate(a, {96, 96, 0}));
  CHECK(c.pin() == 5);
  CHECK((c * 2).is_fixed());
  CHECK_FALSE(open.evaluate(a, {96, 96, 1}));
}

TEST_CASE("sizes that overflow or grow without end are contained") {
  OpenAxes open({1, 1});
  Dim power = open.dims[0] + open.dims[1] - 1;
  CHECK_FALSE(open.evaluate(open.dims[0] * open.dims[0] * open.dims[0], {1 << 30, 1}));
  for (int i = 0; i < 20; ++i) power *= power;
  CHECK(open.evaluate(power, {1, 1}) == 1);
  CHECK_FALSE(open.evaluate(power, {1, 2}));
  CHECK_THROWS_AS(Dim(INT64_MAX) + 1, Error);
  CHECK_THROWS_AS(open.dims[0] / 0, Error);
}

/// Random arithmetic with branches. The same seed takes the same steps until a comparison differs.
Dim random_size(Dims pool, unsigned seed) {
  std::mt19937 random(seed);
  for (int step = 0; step < 12; ++step) {
    const Dim a = pool[random() % pool.size()];
    const Dim number = static_cast<std::int64_t>(random() % 9) - 3;
    const Dim b = random() % 2 == 0 ? number : pool[random() % pool.size()];
    switch (random() % 9) {
      case 0: pool.push_back(a + b); break;
      case 1: pool.push_back(a - b); break;
      case 2: pool.push_back(min(a, 50) * max(b, -50)); break;
      case 3: pool.push_back(a * number + b); break;
      case 4: pool.push_back(a == b ? a + 1 : b); break;
      case 5: pool.push_back(a < b ? a : b - 2); break;
      case 6: pool.push_back(b == 0 ? a : a % b); break;
      default: pool.push_back(b == 0 ? a : a / b); break;
    }
  }
  Dim sum = 0;
  for (const Dim& dim : pool) sum = 2 * sum + dim;
  return sum;
}

TEST_CASE("random expressions agree with integers wherever their guards hold") {
  std::mt19937 random(1);
  const auto sizes = [&] {
    Shape shape(3);
    for (std::int64_t& size : shape) size = 1 + random() % 6;
    return shape;
  };
  int admitted = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const Shape sample = sizes();
    OpenAxes open(sample);
    const Dim size = random_size(open.dims, seed);
    REQUIRE(open.evaluate(size, sample) == random_size(sample, seed).sample());
    const SizeProgram program(open.graph);
    for (int i = 0; i < 20; ++i) {
      const Shape other = sizes();
      const auto values = program.evaluate(std::vector{GivenInput{other}});
      if (!values) continue;
      ++admitted;
      REQUIRE((*values)[size] == random_size(other, seed).sample());
    }
  }
  CHECK(admitted > 300);
}

TEST_CASE("made-up sizes are searched until the model takes them") {
  Source source{.inputs = {{"x", DataType::kFloat32, {kOpen, 3, kOpen, kOpen}}},
                .input_dimensions = {{"x", {"batch", "", "height", "width"}}}};
  source.build = [](const std::vector<GivenInput>& inputs) {
    const Dims x = inputs[0].dims();
    if (x[2] < 299) throw Error("too low");
    if (x[2] % 64 != 0 || x[3] != x[2] + x[0]) throw Error("uneven");
    Graph graph;
    graph.add_output("y", graph.add_input("x", DataType::kFloat32, x));
    return graph;
  };
  const Shape found = build_open_near(source, {{{2, 3, kOpen, kOpen}}}).values[0].shape;
  CHECK(found == Shape{2, 3, 320, 322});
  CHECK_THROWS_WITH(build_open(source, {{{1, 3, 8, 9}}}),
                    "with batch=1, height=8, width=9: too low");
}

}  // namespace
}  // namespace tandem::graph
