// The subcommands on models whose shapes only their inputs fix.
#include <tandem/npy.hpp>

#include "apps/program.hpp"
#include "formats/onnx/model.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

/// A model that reshapes the negated `x` to `shape`, and a file for each of the two.
class ReshapeFiles : public TemporaryFolder {
 public:
  explicit ReshapeFiles(const std::vector<onnx::Dimension>& x) {
    const std::vector<onnx::Dimension> list{{{}, "rank"}};
    onnx::write_model({.opsets = {{"", 13}},
                       .inputs = {{"x", DataType::kFloat32, x}, {"shape", DataType::kInt64, list}},
                       .outputs = {{"y", DataType::kFloat32, {}}},
                       .nodes = {{"negate", "Neg", {"x"}, {"negated"}},
                                 {"reshape", "Reshape", {"negated", "shape"}, {"y"}}}},
                      model);
    save_npy(values, float_tensor({2, 3}, {1, 2, 3, 4, 5, 6}));
    save_npy(shape, float_tensor({2}, {3, -1}).converted(DataType::kInt64));
  }

  Tensor output() const { return load_npy(*this / "output_0.npy"); }

  const std::string model = *this / "model.onnx";
  const std::string values = *this / "x.npy";
  const std::string shape = *this / "shape.npy";
};

TEST_CASE("tandem: an input's file decides a shape") {
  const ReshapeFiles files({{{}, "rows"}, {{}, "columns"}});
  const auto command = [&](Words words) {
    words.insert(words.begin() + 1,
                 {files.model, files.values, files.shape, "--devices=cpu", "--json"});
    return tandem_ok(words);
  };
  const Words running =
      GENERATE(Words{"run"}, Words{"bench", "--runs=1", "--warmup=0", "--profile"},
               Words{"run", "--shape=x=-1x3"});
  Words words = running;
  words.push_back("--output-dir=" + files.path().string());
  command(words);
  CHECK(files.output().shape() == Shape{3, 2});
  CHECK(floats(files.output()) == std::vector<float>{-1, -2, -3, -4, -5, -6});
  if (running.size() > 1) return;
  CHECK(command({"plan"}).text("/layers/0/name") == "negate");
  CHECK(command({"verify"}).text("/passed") == "true");
}

TEST_CASE("tandem run: a picture goes with an input that decides a shape") {
  const ReshapeFiles files({{{}, "batch"}, {3, ""}, {{}, "height"}, {{}, "width"}});
  const std::string picture = files.write("two.ppm", "P6 2 1 255\n\1\2\3\4\5\6");
  tandem_ok({"run", files.model, picture, files.shape, "--devices=cpu", "--shape=x=-1x3x1x2",
             "--output-dir", files.path()});
  CHECK(files.output().shape() == Shape{3, 2});
  CHECK(floats(files.output()) == std::vector<float>{-1, -4, -2, -5, -3, -6});
  // Without --shape, the picture's own size is the input's.
  tandem_ok({"run", files.model, files.write("tall.ppm", "P6 1 3 255\n123456789"), files.shape,
             "--devices=cpu", "--output-dir", files.path()});
  CHECK(files.output().shape() == Shape{3, 3});
}

TEST_CASE("tandem: a value that decides a shape is never made up") {
  const ReshapeFiles files({{2, ""}, {3, ""}});
  for (const Words& words : {Words{"bench", files.model}, Words{"plan", files.model},
                             Words{"export", files.model, "copy.onnx"}}) {
    CHECK_THAT(tandem_error(words), contains("input 'shape' decides a shape") && contains(".npy"));
  }
  CHECK_THAT(tandem_error({"run", files.model, files.values}), contains("has 2 inputs"));
  save_npy(files.shape, float_tensor({2}, {3, 2}));
  CHECK_THAT(tandem_error({"run", files.model, files.values, files.shape}),
             contains("shape.npy holds float32"));
}

TEST_CASE("tandem run: a dimension that the file writes as -1 is open") {
  const ReshapeFiles files({{-1, ""}, {-1, ""}});
  tandem_ok({"run", files.model, files.values, files.shape, "--devices=cpu", "--output-dir",
             files.path()});
  CHECK(files.output().shape() == Shape{3, 2});
}

}  // namespace
}  // namespace tandem::test
