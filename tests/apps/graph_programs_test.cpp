// The flags and output lines that scripts for the Arm Compute Library's examples rely on.
#include <algorithm>
#include <tandem/npy.hpp>

#include "apps/program.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

using namespace tandem;
using namespace tandem::test;

namespace {

const std::string kExample = source_path("examples/lenet5");
const std::string kData = "--data=" + kExample;
const std::string kLabels = "--labels=" + kExample + "/cnn_data/lenet_model/labels.txt";
const std::string kBag = "--image=" + kExample + "/samples/bag.png";

std::string passes(const std::string& program, const Words& arguments) {
  const Outcome outcome = run_program(program, arguments);
  CAPTURE(arguments, outcome.err);
  REQUIRE(outcome.status == 0);
  REQUIRE(outcome.out.ends_with("\nTest passed\n"));
  return outcome.out;
}

std::string fails(const std::string& program, const Words& arguments) {
  const Outcome outcome = run_program(program, arguments);
  CAPTURE(arguments, outcome.err);
  CHECK(outcome.status > 0);
  CHECK(outcome.status < 126);
  CHECK(outcome.out == "\nTest FAILED\n");
  return outcome.err;
}

std::string accuracy_lines(int top, int positive, int negative, const std::string& accuracy) {
  return "----------Top " + std::to_string(top) +
         " accuracy ----------\n\nPositive samples : " + std::to_string(positive) +
         "\nNegative samples : " + std::to_string(negative) + "\nAccuracy : " + accuracy + "\n";
}

}  // namespace

TEST_CASE("graph_lenet prints the top five, however its flags are spelt") {
  const std::string out = passes("graph_lenet", {kData, kBag, kLabels});
  CHECK_THAT(out,
             Catch::Matchers::Matches("-{10} Top 5 predictions -{10}\n\n"
                                      "[01]\\.\\d{4} - \\[id = 8\\], [Bb]ag\n"
                                      "(0\\.\\d{4} - \\[id = \\d\\], .+\n){4}\nTest passed\n"));
  CHECK(passes("graph_lenet",
               {kData, kBag, kLabels, "--TARGET=Neon", "--Type=F32", "--layout=NCHW", "--threads=0",
                "--batches=3", "--no-fast-math", "--Enable-Tuner=false", "--tuner-mode=Rapid",
                "--No-Enable-CL-Cache", "--validation-file=", "--mlgo-file=x.mlgo"}) == out);
  CHECK(passes("graph_lenet", {kData, kBag, kLabels, "--pin", "conv*=reference"}) == out);
  CHECK(passes("graph_lenet", {kData, kBag, kLabels, "--devices=reference"}) == out);
}

TEST_CASE("graph_lenet runs and tunes on OpenCL", "[large]") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  const TemporaryFolder folder;
  const std::string expected = passes("graph_lenet", {kData, kBag, kLabels});
  CHECK(passes("graph_lenet", {kData, kBag, kLabels, "--target=cl"}) == expected);
  CHECK(passes("graph_lenet",
               {kData, kBag, kLabels, "--pin=conv2=opencl", "--enable-tuner", "--tuner-mode=rapid",
                "--tuner-file=" + (folder / "tuned").string()}) == expected);
  CHECK(std::filesystem::exists(folder / "tuned"));
}

TEST_CASE("graph_lenet measures accuracy over a range of lines") {
  const TemporaryFolder folder;
  const std::string list =
      "--validation-file=" +
      folder.write("list.txt", "hirt.png 6\r\nandal.png 5\r\nneaker.png 9\r\nandal.png 5\r\n")
          .string();
  const std::string prefix = "--validation-path=" + kExample + "/samples/s";
  CHECK(passes("graph_lenet", {kData, list, prefix, "--validation-range=1,2", "--batches=3"}) ==
        accuracy_lines(1, 1, 1, "0.5") + accuracy_lines(5, 2, 0, "1") + "\nTest passed\n");
  CHECK_THAT(passes("graph_lenet", {kData, list, prefix, "--validation-range=2"}),
             contains(accuracy_lines(1, 0, 1, "0")));
  CHECK_THAT(fails("graph_lenet", {kData, list, prefix, "--validation-range=4,9"}),
             contains("lines 4 to 9"));
  CHECK_THAT(passes("graph_lenet",
                    {kData, "--validation-file=" + kExample + "/samples/list.txt",
                     "--validation-path=" + kExample + "/samples", "--validation-range=0,2"}),
             contains(accuracy_lines(5, 3, 0, "1")));
}

TEST_CASE("each type ranks the picture as float32 does") {
  const std::string flag =
      GENERATE("--type=f16", "--type=qasymm8", "--type=QASYMM8_SIGNED", "--fast-math");
  CHECK_THAT(passes("graph_lenet", {kData, kBag, kLabels, flag}),
             Catch::Matchers::Matches("[^[]*\\[id = 8\\](.|\n)*"));
  CHECK_THAT(run_program("graph_lenet", {kData, flag}).err, contains("random data"));
}

TEST_CASE("a graph program that cannot do as asked says why and fails") {
  const auto [flag, cause] = GENERATE(table<std::string, std::string>({
      {"--type=s32", "qasymm8_signed"},
      {"--target=npu", "neon, cl"},
      {"--batches=0", "1 or more"},
      {"--model-id=1", "--model-id"},
      {"--data=/nowhere", "/nowhere/cnn_data/lenet_model"},
      {"--image=/nowhere.ppm", "/nowhere.ppm"},
      {"--validation-range=3,1", "3,1"},
      {"--validation-range=1", "--validation-file"},
      {"--pin=conv9=cpu", "conv9"},
  }));
  CHECK_THAT(fails("graph_lenet", {flag}), contains(cause));
}

TEST_CASE("a .npy image is read in the order of --layout", "[large]") {
  const TemporaryFolder folder;
  constexpr int kPixels = 160 * 160;
  const Tensor planar = random_tensor({2, 3, 160, 160}, 1);
  Tensor interleaved(DataType::kFloat32, {2, 160, 160, 3});
  for (int plane = 0; plane < 6; ++plane)
    for (int pixel = 0; pixel < kPixels; ++pixel)
      interleaved.values<float>()[(plane / 3 * kPixels + pixel) * 3 + plane % 3] =
          planar.values<float>()[plane * kPixels + pixel];
  save_npy(folder / "nchw.npy", planar);
  save_npy(folder / "nhwc.npy", interleaved);
  std::string names;
  for (int i = 0; i < 1001; ++i) names += "class " + std::to_string(i) + "\n";
  const std::string labels = folder.write("labels.txt", names);

  // The second run gives its paths by position, as the program of 2017 took them.
  const std::string out = passes(
      "graph_mobilenet", {"--model-id=1", "--batches=2", "--layout=nchw",
                          "--image=" + (folder / "nchw.npy").string(), "--labels=" + labels});
  CHECK(passes("graph_mobilenet",
               {"--model-id=1", "--batches=2", "", folder / "nhwc.npy", labels}) == out);
  CHECK(out.rfind("Top 5") > out.find("Top 5"));
  CHECK_THAT(fails("graph_mobilenet", {"--model-id=1", "--batches=2", "", folder / "nchw.npy"}),
             contains("2x3x160x160") && contains("--layout=nhwc needs 2x160x160x3"));
}
