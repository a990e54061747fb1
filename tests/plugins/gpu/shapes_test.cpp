// One program serves every shape: nothing is packed or built after `load`.
#include <algorithm>
#include <optional>

#include "gpu/staging.hpp"
#include "helpers.hpp"
#include "runtime/internals.hpp"

namespace tandem::test {
namespace {

using graph::Dims;
using graph::kOpen;
using graph::ValueId;

Network with_open_input(const Shape& declared, ValueId (*body)(GraphMaker&, ValueId)) {
  graph::Source source{.inputs = {{"x", DataType::kFloat32, declared}},
                       .outputs = {{"y", DataType::kFloat32, Shape(declared.size(), kOpen)}},
                       .decides_a_shape = {false}};
  if (declared.size() == 4) source.input_dimensions["x"] = {"", "", "height", "width"};
  source.build = [body](const std::vector<graph::GivenInput>& given) {
    GraphMaker g;
    g.graph.add_output("y", body(g, g.graph.add_input("x", DataType::kFloat32, given[0].dims())));
    return g.graph;
  };
  return Internals::network(source, {});
}

/// Self-attention with two heads over [batch, length, 16], and a product with the part of a
/// constant that the length selects.
ValueId attention_block(GraphMaker& g, ValueId x) {
  const Dims dims = g.graph.values[x].dims();
  const auto heads = [&](const Ints& order) {
    const ValueId product = g.op("MatMul", {x, g.random_constant({16, 16}, -0.3F, 0.3F)});
    const ValueId sum = g.op("Add", {product, g.random_constant({16})});
    const ValueId split = g.op("Reshape", {sum}, {{"shape", Dims{dims[0], dims[1], 2, 8}}});
    return g.op("Transpose", {split}, {{"perm", order}});
  };
  const ValueId scores = g.op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
  const ValueId weights = g.op("Softmax", {scores}, {{"axis", std::int64_t{3}}});
  const ValueId part =
      g.op("Slice", {g.random_constant({256, 8})},
           {{"starts", Ints{0, 0}}, {"steps", Ints{1, 1}}, {"shape", Dims{dims[1], 8}}});
  ValueId y = g.op(
      "Add", {g.op("MatMul", {weights, heads({0, 2, 1, 3})}), g.op("MatMul", {weights, part})});
  y = g.op("MatMul", {y, g.random_constant({2, 8, 8})});
  y = g.op("Reshape", {g.op("Transpose", {y}, {{"perm", Ints{0, 2, 1, 3}}})}, {{"shape", dims}});
  return g.op("LayerNormalization", {g.op("Add", {x, y}), g.random_constant({16})},
              {{"axis", std::int64_t{2}}});
}

/// Down and up again, with a table for Resize that differs in every shape.
ValueId hourglass(GraphMaker& g, ValueId x) {
  const Dims dims = g.graph.values[x].dims();
  const ValueId wide = g.op("Relu", {g.conv(x, 8, 3, 3, kPadded)});
  ValueId y = g.conv(wide, 8, 3, 3, kPadded);
  g.graph.nodes.back().hints["method"] = "winograd";
  y = g.op("MaxPool", {y},
           {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints{1, 1, 1, 1}}});
  y = g.conv(g.conv(y, 8, 3, 3, {{"group", std::int64_t{8}}, {"pads", Ints{1, 1, 1, 1}}}), 4, 1, 1);
  y = g.op("Resize", {y}, {{"sizes", Dims{dims[2], dims[3]}}, {"mode", "linear"}});
  return g.conv(g.op("Concat", {wide, y}, {{"axis", std::int64_t{1}}}), 2, 1, 1);
}

/// The typical length needs no padding.
ValueId pad_to_a_multiple(GraphMaker& g, ValueId x) {
  const graph::Dim missing = -g.graph.values[x].dims()[1] % 4;
  const ValueId product = g.op("MatMul", {x, g.random_constant({8, 8})});
  return g.op("Pad", {product}, {{"pads", Dims{0, 0, 0, 0, missing, 0}}, {"value", 0.5F}});
}

ValueId three_convolutions(GraphMaker& g, ValueId x) {
  for (int i = 0; i < 3; ++i) x = g.op("Relu", {g.conv(x, 8, 3, 3, kPadded)});
  return x;
}

/// The first shape is the largest.
void check_shapes(const Network& network, const Config& config, const std::vector<Shape>& shapes) {
  const Model reference = Runtime(on_devices({"reference"})).load(network);
  std::optional<Model> model;
  CHECK_THAT(log_of([&] { model = Runtime(config).load(network); }),
             contains("kernels serve every shape") && contains("bytes of constants") &&
                 contains("kernels to build"));
  const auto run = [&](const Shape& shape) {
    // The second run has nothing to upload.
    for (const std::uint32_t seed : {1, 2}) {
      const std::vector inputs{random_tensor(shape, seed)};
      INFO("at " << to_string(shape));
      CHECK(relative_error(model->run(inputs)[0], reference.run(inputs)[0]) <
            (config.precision == Precision::kFloat16 ? 3e-3 : 1e-5));
    }
  };
  const std::string first = log_of([&] { run(shapes[0]); });
  const std::string later = log_of([&] {
    std::ranges::for_each(shapes.begin() + 1, shapes.end(), run);
    run(shapes[0]);
  });
  CHECK_THAT(first + later, !contains("kernels to build") && !contains("bytes of constants") &&
                                !contains("compiled again"));
  CHECK_THAT(first, contains("the arena grows"));
  CHECK_THAT(later, !contains("the arena grows"));
}

}  // namespace

TEST_CASE("a transformer takes new lengths without packing, building or growing", "[large]") {
  check_shapes(with_open_input({kOpen, kOpen, 16}, attention_block),
               on_gpu({}, GENERATE(Precision::kFloat32, Precision::kFloat16)),
               {{3, 67, 16}, {1, 1, 16}, {2, 8, 16}, {1, 5, 16}, {1, 64, 16}, {4, 1, 16}});
}

TEST_CASE("a CNN takes new pictures without packing, building or growing", "[large]") {
  check_shapes(with_open_input({kOpen, 3, kOpen, kOpen}, hourglass),
               on_gpu({}, GENERATE(Precision::kFloat32, Precision::kFloat16)),
               {{2, 3, 23, 30}, {1, 3, 1, 1}, {1, 3, 8, 8}, {3, 3, 5, 1}, {1, 3, 17, 12}});
}

TEST_CASE("padding that the typical shape lacks packs nothing", "[large]") {
  check_shapes(with_open_input({1, kOpen, 8}, pad_to_a_multiple),
               on_gpu({}, GENERATE(Precision::kFloat32, Precision::kFloat16)),
               {{1, 13, 8}, {1, 8, 8}, {1, 1, 8}});
}

TEST_CASE("a chain's counters start afresh for each shape", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "work-groups of the device cannot read each other's results");
  Config config = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}});
  // Chains pay only on small pictures, so their kernel is built only where those are expected.
  config.dimensions = {{"height", {1, 9}}, {"width", {1, 9}}};
  const Network network = with_open_input({1, 8, kOpen, kOpen}, three_convolutions);
  check_shapes(network, config, {{1, 8, 9, 8}, {1, 8, 2, 3}, {1, 8, 6, 6}});

  const Model model = Runtime(config).load(network);
  const std::vector inputs{random_tensor({1, 8, 6, 6}, 1)};
  std::vector<Tensor> outputs = model.run(inputs);
  CHECK(std::ranges::any_of(Internals::profile(model, inputs, outputs), [](const auto& step) {
    return step.method.find("levels chained") != std::string::npos;
  }));
}

TEST_CASE("growing transfers leave no trail of staging blocks") {
  std::size_t held = 0;
  gpu::Staging staging([&](std::size_t bytes) {
    held += bytes;
    return gpu::Staging::Block(new std::byte[bytes], [&held, bytes](const std::byte* block) {
      held -= bytes;
      delete[] block;
    });
  });
  for (std::uint64_t bytes = 1; bytes <= 100; ++bytes) {
    staging.take(bytes, nullptr, bytes);
    staging.retire(bytes);
  }
  CHECK(held == 100);
}

}  // namespace tandem::test
