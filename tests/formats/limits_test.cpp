// Small files that describe too much.
#include "formats/layer_writer.hpp"
#include "formats/models.hpp"
#include "formats/onnx/wire.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

TEST_CASE("too many layers are refused before any is parsed") {
  std::string layers;
  for (std::size_t i = 0; i <= graph::kMaxLayers; ++i) layers.append("\n\0", 2);
  const TemporaryFolder folder;
  const auto file =
      folder.write("many.onnx", onnx::field_header(onnx::kModelGraph, layers.size()) + layers);
  CHECK_THROWS_WITH(Network::load(file),
                    contains("many.onnx") && contains("limit of 500000 layers"));
}

TEST_CASE("a rank or a size past the limit is refused") {
  const auto [shape, cause] = GENERATE(
      table<Shape, std::string>({{Shape(9, 1), "rank 9"}, {{1 << 16, 1 << 15}, "past the limit"}}));
  CHECK_THROWS_WITH(OnnxFile(17, shape, {{"", "Relu", {"x"}, {"y"}}}).load(), contains(cause));
}

TEST_CASE("a huge model is not written over the weights of one that was renamed") {
  OnnxFile file(17, {1}, {{"", "Add", {"x", "huge"}, {"y"}}});
  file.model.initializers.push_back(
      {"huge", graph::Constant(DataType::kFloat32, {1 << 29}, [](std::span<std::byte>) {})});
  const auto weights = file.folder.write("model.onnx.data", "kept");
  CHECK_THROWS_WITH(file.write(), contains("model.onnx.data may hold another model's weights"));
  CHECK(std::filesystem::file_size(weights) == 4);
}

TEST_CASE("a huge constant is not computed while the file is read") {
  OnnxFile file(
      17, {1}, {{"", "ConstantOfShape", {"size"}, {"huge"}}, {"", "Add", {"huge", "huge"}, {"y"}}});
  file.weight("size", constant_of<std::int64_t>({2'000'000'000}, {1}).read());
  CHECK(Internals::graph(file.load()).nodes.back().is("Add"));

  file.model.nodes.back() = {"", "Reshape", {"x", "huge"}, {"y"}};
  CHECK_THROWS_WITH(file.load(), contains("past the limit"));
}

}  // namespace
}  // namespace tandem::test
