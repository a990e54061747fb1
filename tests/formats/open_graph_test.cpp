// One graph serves all the sizes of a model, and gives what a graph for each size would.
#include <numeric>
#include <random>

#include "formats/layer_writer.hpp"
#include "formats/models.hpp"
#include "formats/onnx/import.hpp"
#include "passes/passes.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/open_graphs.hpp"

namespace tandem::test {
namespace {

using graph::Ints;
using graph::kOpen;
using graph::ValueId;

/// Writes an ONNX file as a formula: each call adds a node, and gives the name of its result.
class OpenFile {
 public:
  using Name = std::string;

  explicit OpenFile(const Shape& declared) : file_(17, {}, {}) {
    file_.model.inputs.clear();
    input("x", declared);
  }

  Name input(const Name& name, const Shape& declared) {
    auto& shape = file_.model.inputs.emplace_back(float_value(name, declared)).shape;
    for (onnx::Dimension& dimension : *shape)
      if (dimension.size == kOpen) dimension.size.reset();
    return name;
  }
  Name op(const std::string& type, const std::vector<Name>& inputs,
          const decltype(onnx::Node::attributes)& attributes = {}) {
    file_.model.nodes.push_back({"", type, inputs, {next_name()}, attributes});
    return file_.model.nodes.back().outputs[0];
  }
  /// Of the last node.
  Name further_output() { return file_.model.nodes.back().outputs.emplace_back(next_name()); }
  Name constant(const Tensor& content) {
    return file_.weight(next_name(), content).model.initializers.back().name;
  }
  Name list(const Ints& values) {
    return constant(constant_of(values, {std::ssize(values)}).read());
  }
  Name number(std::int64_t value) { return constant(constant_of(Ints{value}, {}).read()); }
  /// As a list of one number.
  Name size(const Name& value, std::int64_t axis) {
    return op("Gather", {op("Shape", {value}), list({axis})});
  }
  Name join(const std::vector<Name>& lists) { return op("Concat", lists, {{"axis", integer(0)}}); }
  Name cast(const Name& value, DataType type) {
    return op("Cast", {value}, {{"to", integer(static_cast<std::int64_t>(type))}});
  }

  graph::Source finish(const Name& result) {
    file_.model.outputs[0].name = result;
    return onnx::open(file_.write(), {});
  }
  std::filesystem::path path() const { return file_.write(); }

 private:
  Name next_name() { return "v" + std::to_string(names_++); }

  OnnxFile file_;
  int names_ = 0;
};

void check_same_operators(const graph::Source& source, const Shape& sample, const Shape& usual) {
  graph::Graph fixed = source.build({{usual}});
  passes::optimise(fixed);
  CHECK(operators_of(OpenGraph(source, {random_tensor(sample, 1)}).graph()) == operators_of(fixed));
}

TEST_CASE("attention over an open length takes one graph, with the rewrites of a fixed one") {
  OpenFile f({kOpen, kOpen, 8});
  const auto all = f.op("MatMul", {"x", f.constant(random_tensor({8, 24}, 1))});
  const auto heads = [&](std::int64_t part, const Ints& order) {
    const auto cut = f.op("Slice", {all, f.list({8 * part}), f.list({8 * part + 8}), f.list({2})});
    const auto split = f.op("Reshape", {cut, f.join({f.size("x", 0), f.list({-1, 2, 4})})});
    return f.op("Transpose", {f.op("Transpose", {split}, {{"perm", integers({0, 2, 1, 3})}})},
                {{"perm", integers(order)}});
  };
  auto scores = f.op("MatMul", {heads(0, {0, 1, 2, 3}), heads(1, {0, 1, 3, 2})});
  scores = f.op("Softmax", {f.op("Div", {scores, f.constant(float_tensor({}, {2}))})});
  const auto source = f.finish(f.op("MatMul", {scores, heads(2, {0, 1, 2, 3})}));
  CHECK(count_variants_for(source, {{1, 1, 8}, {2, 7, 8}, {3, 2, 8}, {1, 9, 8}}) == 1);
  check_same_operators(source, {1, 1, 8}, {2, 7, 8});
}

TEST_CASE("masks and position tables that are built from a length take one graph") {
  OpenFile f({kOpen, kOpen});
  const auto length = f.size("x", 1);
  const auto steps = f.op("Range", {f.number(0), f.op("Squeeze", {length}), f.number(1)});
  const auto table = f.op("Slice", {f.constant(random_tensor({16}, 1)), f.list({0}), length});
  // As PyTorch writes expand(-1, length).
  const auto asked = f.join({f.list({-1}), length});
  const auto shape = f.op("Where", {f.op("Equal", {asked, f.list({-1})}), f.list({1, 1}), asked});
  auto y = f.op("Add", {"x", f.op("Expand", {f.cast(steps, DataType::kFloat32), shape})});
  const auto ones = f.op("Exp", {f.op("ConstantOfShape", {f.join({length, length})})});
  y = f.op("MatMul", {f.op("Mul", {y, table}), f.op("Trilu", {ones})});
  const auto source =
      f.finish(f.op("Div", {y, f.op("Sqrt", {f.cast(length, DataType::kFloat32)})}));
  CHECK(count_variants_for(source, {{1, 1}, {2, 5}, {5, 16}, {3, 1}}) == 1);
  CHECK_THROWS_WITH(count_variants_for(source, {{2, 5}, {1, 17}}),
                    contains("with x[0]=1, x[1]=17: ") && contains("do not broadcast"));
}

TEST_CASE("inputs whose lengths must agree take one graph, and other lengths are refused") {
  OpenFile f({kOpen});
  const auto past = f.input("past", {kOpen});
  const auto source = f.finish(f.op("Mul", {f.join({past, "x"}), f.input("mask", {kOpen})}));
  const auto inputs = [](std::int64_t fresh, std::int64_t old, std::int64_t all) {
    return std::vector{random_tensor({fresh}, 1), random_tensor({old}, 2), random_tensor({all}, 3)};
  };
  CHECK(count_variants(source, {inputs(1, 1, 2), inputs(3, 4, 7), inputs(1, 8, 9)}) == 1);
  CHECK(count_variants(source, {inputs(4, 0, 4), inputs(1, 4, 5), inputs(6, 0, 6)}) == 2);
  CHECK_THROWS(count_variants(source, {inputs(1, 1, 2), inputs(3, 4, 8)}));
  const graph::Graph found = graph::build_open_near(source, {{{kOpen}}, {{kOpen}}, {{kOpen}}});
  CHECK(found.values[2].shape[0] == found.values[0].shape[0] + found.values[1].shape[0]);
}

TEST_CASE("a pyramid of pictures takes one graph for all the sizes that it allows") {
  OpenFile f({kOpen, 2, kOpen, kOpen});
  const auto half = f.op("Conv", {"x", f.constant(random_tensor({2, 2, 3, 3}, 1))},
                         {{"strides", integers({2, 2})}, {"auto_pad", text("SAME_UPPER")}});
  const auto quarter = f.op("MaxPool", {half},
                            {{"kernel_shape", integers({2, 2})},
                             {"strides", integers({2, 2})},
                             {"ceil_mode", integer(1)}});
  const auto gated = f.op("Mul", {quarter, f.op("GlobalAveragePool", {quarter})});
  const auto enlarged = f.op("Resize", {gated, "", f.constant(float_tensor({4}, {1, 1, 4, 4}))});
  const auto source = f.finish(f.op("Add", {"x", enlarged}));
  CHECK(count_variants_for(source, {{1, 2, 4, 4}, {2, 2, 8, 20}, {1, 2, 12, 4}}) == 1);
  check_same_operators(source, {1, 2, 4, 4}, {2, 2, 8, 20});
  CHECK_THROWS(count_variants_for(source, {{1, 2, 4, 4}, {1, 2, 6, 4}}));
}

TEST_CASE("Resize to sizes that pass through floats takes at most two graphs") {
  const std::string mode = GENERATE("nearest", "linear", "cubic");
  const std::string way = GENERATE("half_pixel", "align_corners", "asymmetric");
  const bool by_scale = GENERATE(false, true);
  CAPTURE(mode, way, by_scale);
  OpenFile f({1, 1, kOpen, kOpen});
  const auto scales = f.constant(float_tensor({4}, {1, 1, 1.7F, 0.6F}));
  const auto reals = f.op("Mul", {f.cast(f.op("Shape", {"x"}), DataType::kFloat32), scales});
  const auto sizes = f.cast(f.op("Floor", {reals}), DataType::kInt64);
  const auto source =
      f.finish(f.op("Resize", {"x", "", by_scale ? scales : "", by_scale ? "" : sizes},
                    {{"mode", text(mode)}, {"coordinate_transformation_mode", text(way)}}));
  const std::size_t variants =
      count_variants_for(source, {{1, 1, 10, 5}, {1, 1, 3, 7}, {1, 1, 1, 2}, {1, 1, 6, 9}});
  CHECK(variants <= (mode == "cubic" || (mode == "linear" && !by_scale) ? 1 : 2));
}

TEST_CASE("windows over volumes, and the indices of a pool, take one graph") {
  for (const char* op : {"Conv", "ConvTranspose"}) {
    OpenFile f({1, 2, kOpen, 3, kOpen});
    const auto y = f.op(op, {"x", f.constant(random_tensor({2, 2, 3, 2, 2}, 1))},
                        {{"strides", integers({2, 1, 1})}, {"pads", integers({1, 0, 0, 1, 0, 0})}});
    CHECK(count_variants_for(f.finish(y), {{1, 2, 5, 3, 4}, {1, 2, 8, 3, 3}, {1, 2, 2, 3, 4}}) ==
          1);
  }
  OpenFile f({kOpen, 2, kOpen, kOpen});
  const decltype(onnx::Node::attributes) window{{"kernel_shape", integers({2, 2})},
                                                {"strides", integers({2, 2})}};
  const auto largest = f.op("MaxPool", {"x"}, window);
  const auto y = f.op("MaxUnpool", {largest, f.further_output(), f.op("Shape", {"x"})}, window);
  CHECK(count_variants_for(f.finish(y), {{1, 2, 4, 6}, {2, 2, 7, 3}, {1, 2, 2, 2}}) == 1);
}

TEST_CASE("a depth, a length or an image that follows an open size takes one graph") {
  OpenFile f({1, kOpen, 1});
  const auto length = f.size("x", 1);
  OpenFile::Name y;
  SECTION("OneHot") { y = f.op("OneHot", {f.list({0, -1}), length, f.list({3, 5})}); }
  SECTION("DFT") { y = f.op("DFT", {f.op("DFT", {"x"})}, {{"inverse", integer(1)}}); }
  SECTION("a one-sided DFT") { y = f.op("DFT", {"x", f.number(8)}, {{"onesided", integer(1)}}); }
  SECTION("Col2Im") {
    const auto columns =
        f.op("Expand", {f.op("Reshape", {"x", f.list({1, 1, -1})}), f.list({2, 1})});
    y = f.op("Col2Im", {columns, f.op("Add", {length, f.number(1)}), f.list({2})});
  }
  CHECK(count_variants_for(f.finish(y), {{1, 5, 1}, {1, 12, 1}, {1, 2, 1}, {1, 7, 1}}) == 1);
}

TEST_CASE("TopK with an open k takes a graph for each doubling of it") {
  OpenFile f({2, kOpen});
  const auto x = f.cast(f.op("Mul", {"x", f.constant(float_tensor({}, {200}))}),
                        GENERATE(DataType::kFloat32, DataType::kUint8));
  f.op("TopK", {x, f.op("Min", {f.size("x", 1), f.list({100})})},
       {{"largest", integer(GENERATE(0, 1))}});
  CHECK(count_variants_for(f.finish(f.further_output()),
                           {{2, 5}, {2, 1}, {2, 64}, {2, 70}, {2, 300}}) == 2);
}

TEST_CASE("an antialiased or cropping Resize takes one graph") {
  OpenFile f({1, 2, kOpen, kOpen});
  decltype(onnx::Node::attributes) how{{"mode", text(GENERATE("linear", "cubic"))}};
  OpenFile::Name region;
  SECTION("antialiased") { how["antialias"] = integer(1); }
  SECTION("cropping") {
    how["coordinate_transformation_mode"] = text("tf_crop_and_resize");
    region = f.constant(float_tensor({8}, {0, 0, 0.25F, 0, 1, 1, 1.25F, 1}));
  }
  const auto source = f.finish(f.op("Resize", {"x", region, "", f.list({1, 2, 4, 5})}, how));
  CHECK(count_variants_for(source, {{1, 2, 3, 3}, {1, 2, 17, 9}, {1, 2, 4, 5}, {1, 2, 1, 30}}) ==
        1);
}

TEST_CASE("an operator that shape arithmetic cannot follow costs a graph for each size") {
  OpenFile f({kOpen});
  const auto steps = f.op("Range", {f.number(0), f.op("Squeeze", {f.size("x", 0)}), f.number(1)});
  const auto source = f.finish(f.op("Tile", {"x", f.op("ReduceSum", {steps})}));
  CHECK(count_variants_for(source, {{2}, {3}, {2}}) == 2);
}

TEST_CASE("empty tensors are inputs, outputs and steps in between, and no layer sees one") {
  OpenFile f({kOpen, kOpen});
  const auto rest = f.op("Slice", {f.op("Relu", {"x"}), f.list({2}), f.list({INT64_MAX})});
  const auto gram = f.op("MatMul", {f.op("Transpose", {rest}), rest});
  const auto total = f.op("ReduceProd", {rest}, {{"axes", integers({0})}});
  const auto source =
      f.finish(f.join({gram, rest, total, f.op("Pad", {rest, f.list({1, 0, 0, 0})})}));
  CHECK(floats(run_fixed(source, {random_tensor({0, 2}, 1)})[0]) ==
        std::vector<float>{0, 0, 0, 0, 1, 1, 0, 0});
  CHECK(run_fixed(source, {random_tensor({3, 0}, 1)})[0].shape() == Shape{4, 0});
  CHECK(count_variants_for(source,
                           {{0, 2}, {0, 3}, {2, 3}, {1, 4}, {3, 0}, {5, 0}, {3, 2}, {6, 1}}) == 4);
}

TEST_CASE("a model takes and gives empty tensors, between runs on others") {
  OpenFile f({kOpen, 3});
  f.finish(f.op("Softmax", {f.op("MatMul", {"x", f.constant(random_tensor({3, 4}, 1))})}));
  const Model model = Runtime(on_devices({"cpu"})).load(f.path());
  for (const std::int64_t rows : {2, 0, 5, 0}) {
    const std::vector inputs{random_tensor({rows, 3}, 1)};
    CHECK(model.run(inputs)[0].shape() == Shape{rows, 4});
    CHECK(model.submit(inputs).get()[0].shape() == Shape{rows, 4});
  }
}

TEST_CASE("a picture that is scaled below one pixel is empty") {
  OpenFile f({1, 1, kOpen, kOpen});
  const auto source =
      f.finish(f.op("Resize", {"x", "", f.constant(float_tensor({4}, {1, 1, 2, 0.5F}))}));
  CHECK(run_fixed(source, {random_tensor({1, 1, 3, 1}, 1)})[0].shape() == Shape{1, 1, 6, 0});
  CHECK(count_variants_for(source, {{1, 1, 3, 4}, {1, 1, 3, 1}, {1, 1, 2, 1}}) == 2);
}

TEST_CASE("a convolution after a pool is right at sizes that give it padding") {
  OpenFile f({1, 4, 3, kOpen});
  const auto pooled = f.op("AveragePool", {"x"},
                           {{"kernel_shape", integers({3, 3})}, {"pads", integers({1, 1, 1, 1})}});
  // The typical width needs none.
  const auto pads = f.join({f.list(Ints(7, 0)), f.op("Mod", {f.size("x", 3), f.list({4})})});
  const auto source = f.finish(
      f.op("Conv", {f.op("Pad", {pooled, pads}), f.constant(random_tensor({2, 4, 1, 1}, 1))}));
  const Model model = Runtime(on_devices({"cpu"})).load(f.path());
  for (const std::int64_t width : {8, 7, 4, 1}) {
    CAPTURE(width);
    const std::vector inputs{random_tensor({1, 4, 3, width}, 2)};
    CHECK(relative_error(model.run(inputs)[0], run_fixed(source, inputs)[0]) < 1e-5);
  }
}

TEST_CASE("dynamically quantised products take one graph") {
  const std::string op = GENERATE("ConvInteger", "MatMulInteger");
  OpenFile f({kOpen, 2, kOpen, op == "ConvInteger" ? kOpen : 3});
  const auto bytes = f.cast(f.op("Mul", {f.op("Abs", {"x"}), f.constant(float_tensor({}, {255}))}),
                            DataType::kUint8);
  const auto zero = f.op("ReduceMax", {bytes}, {{"keepdims", integer(0)}});
  const auto other =
      op == "ConvInteger"
          ? f.constant(random_tensor({3, 2, 1, 2}, 1, 0, 255).converted(DataType::kUint8))
          : f.op("Transpose", {bytes}, {{"perm", integers({0, 1, 3, 2})}});
  const auto source = f.finish(f.op(op, {bytes, other, zero}));
  CHECK(count_variants_for(source, {{1, 2, 4, 3}, {2, 2, 1, 3}, {1, 2, 7, 3}}) == 1);
  const OpenGraph open(source, {random_tensor({1, 2, 4, 3}, 1)});
  CHECK(std::ranges::count(operators_of(open.graph()), "QConv") <= 1);
}

TEST_CASE("a table that is computed from a size stays in float32") {
  OpenFile f({1, kOpen});
  const auto steps = f.op("Range", {f.number(0), f.op("Squeeze", {f.size("x", 1)}), f.number(1)});
  f.finish(f.op("Add", {"x", f.op("Sin", {f.cast(steps, DataType::kFloat32)})}));
  Config config = on_devices({"reference"});
  config.precision = Precision::kBfloat16;
  const graph::Graph graph = Internals::optimise(Runtime(config), Network::load(f.path(), {}));
  REQUIRE(operators_of(graph) == std::vector<std::string>{"Cast", "Sin", "Add"});
  CHECK_FALSE(graph.nodes[1].hints.contains("precision"));
  CHECK(graph.nodes[2].hints.contains("precision"));
}

/// Chains of the layers that the passes rewrite by their shapes. No choice depends on a size, so
/// one seed gives the same model for all of them.
class RandomMoves {
 public:
  RandomMoves(std::uint32_t seed, const Dims& input) : engine_(seed) {
    x_ = graph_.add_input("x", DataType::kFloat32, input);
    factors_ = {{input[0]}, {input[1]}, {2, 3}};
  }

  graph::Graph finish() && {
    for (int step = 0; step < 12; ++step) {
      LayerWriter layer(graph_, names_, names_.claim("step"));
      const std::size_t choice = engine_() % 15;
      const std::size_t axis = engine_() % factors_.size();
      if (choice < 9)
        rearrange(layer, choice / 3, axis);
      else
        change_axis(layer, choice - 9, axis);
      layer.finish();
    }
    graph_.add_output("y", x_);
    return std::move(graph_);
  }

 private:
  void rearrange(LayerWriter& layer, std::size_t choice, std::size_t axis) {
    const auto at = factors_.begin() + axis;
    if (choice == 0) {
      const std::size_t other = engine_() % factors_.size();
      Ints order(factors_.size());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[axis], order[other]);
      std::swap(factors_[axis], factors_[other]);
      x_ = layer.add("Transpose", {x_}, {{"perm", order}});
      return;
    }
    if (choice == 1 && axis > 0) {
      // In either order: the second is a reshape that cuts across the axes.
      at[-1].insert(engine_() % 3 == 0 ? at[-1].begin() : at[-1].end(), at->begin(), at->end());
      factors_.erase(at);
    } else if (at->size() > 1 && factors_.size() < 5) {
      const Dims last{at->back()};
      at->pop_back();
      factors_.insert(at + 1, last);
    }
    Dims shape;
    for (const Dims& factors : factors_) shape.push_back(factors.count());
    shape[engine_() % shape.size()] = -1;
    x_ = layer.add("Reshape", {x_}, {{"shape", shape}});
  }

  void change_axis(LayerWriter& layer, std::size_t choice, std::size_t axis) {
    const Dim size = factors_[axis].count();
    const graph::Attributes along{{"axis", static_cast<std::int64_t>(axis)}};
    Dims column(factors_.size() - axis, 1);
    column[0] = size;
    if (choice == 0) {
      x_ = layer.slice_axis(x_, axis, size / 2, size - size / 2);
      factors_[axis] = {size - size / 2};
    } else if (choice == 1) {
      x_ = layer.slice_axis(x_, axis, size - 1, size, -1);
    } else if (choice == 2) {
      x_ = layer.add("Concat", {x_, layer.add("Neg", {x_})}, along);
      factors_[axis].insert(factors_[axis].begin(), 2);
    } else if (choice == 3) {
      x_ = layer.add("Add", {x_, layer.add("ReduceMax", {x_}, along)});
    } else if (choice == 4) {
      x_ = layer.add(
          "Add", {x_, layer.cast(layer.reshape(layer.range(size), column), DataType::kFloat32)});
    } else {
      const Dim part = size / factors_[axis][0];
      x_ = layer.slice_axis(x_, axis, size - part, part);
      factors_[axis][0] = 1;
    }
  }

  std::mt19937 engine_;
  graph::Graph graph_;
  UniqueNames names_;
  ValueId x_;
  std::vector<Dims> factors_;  ///< Of each axis of x_.
};

void check_random_moves(std::uint32_t first_seed, std::uint32_t count) {
  for (std::uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    CAPTURE(seed);
    const graph::Source source{.inputs = {{"x", DataType::kFloat32, {kOpen, kOpen, 6}}},
                               .decides_a_shape = {false},
                               .build = [seed](const std::vector<graph::GivenInput>& inputs) {
                                 return RandomMoves(seed, inputs[0].dims()).finish();
                               }};
    std::vector<Shape> shapes{{1, 1, 6}, {2, 6, 6}, {5, 1, 6}, {3, 4, 6}};
    std::swap(shapes[0], shapes[seed % shapes.size()]);
    CHECK(count_variants_for(source, shapes) == 1);
  }
}

TEST_CASE("random chains of reshapes, transposes and slices take one graph for all sizes") {
  check_random_moves(0, 20);
}

TEST_CASE("many more random chains take one graph for all sizes", "[full]") {
  check_random_moves(100, 600);
}

}  // namespace
}  // namespace tandem::test
