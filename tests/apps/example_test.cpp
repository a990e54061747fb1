// The command on trained networks: the embedded LeNet-5, and published models.
#include <algorithm>
#include <cstdlib>
#include <tandem/npy.hpp>

#include "apps/program.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

std::string sample(const std::string& name) {
  return source_path("examples/lenet5/samples/" + name);
}

TEST_CASE("tandem: with no arguments, classifies the samples on the CPU and OpenCL", "[large]") {
  SKIP_UNLESS(is_built("opencl"), "OpenCL is not built");
  CHECK_THAT(tandem_ok({}).out, contains("Ankle boot") && contains("opencl:") && contains("ms"));
  const Outcome report = tandem_ok({"example", "--json"});
  CHECK(report.count("/placement") == 2);
  CHECK_THAT(report.text("/placement"), contains("opencl:") && !contains("reference"));

  const Outcome reference = tandem_ok({"example", "--json", "--devices", "reference"});
  REQUIRE(report.count("/predictions") == 10);
  for (int index = 0; index < 10; ++index) {
    const std::string at = "/predictions/" + std::to_string(index);
    CHECK(report.text(at + "/label") == reference.text(at + "/label"));
    CHECK(report.number(at + "/score") == Approx(reference.number(at + "/score")).margin(1e-4));
  }
}

TEST_CASE("tandem: without an OpenCL driver, the example says so and runs on the CPU") {
  const TemporaryFolder no_drivers;
  const Outcome outcome = run_program(
      "tandem", {}, {"OCL_ICD_VENDORS=" + no_drivers.path().string(), "OCL_ICD_FILENAMES="});
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out,
             contains("No OpenCL device") && contains("Trouser") && !contains("opencl:"));
}

TEST_CASE("tandem export: the file gives the built-in network's answer") {
  const TemporaryFolder folder;
  const Outcome built_in =
      tandem_ok({"run", "lenet5", sample("bag.png"), "--json", "--output-dir", folder / "a"});
  CHECK(built_in.text("/outputs/0/top/0/0/label") == "Bag");
  tandem_ok({"export", "lenet5", folder / "lenet5.onnx"});
  tandem_ok({"run", folder / "lenet5.onnx", sample("bag.png"), "--output-dir", folder / "b"});
  CHECK(relative_error(load_npy(folder / "b/output_0.npy"), load_npy(folder / "a/output_0.npy")) <
        1e-6);
  CHECK_THAT(tandem_error({"export", "lenet5", folder / "absent/a.onnx"}), contains("a.onnx"));
}

TEST_CASE("tandem run: published models name what is in their pictures", "[large]") {
  SKIP_WITHOUT_SHARED_DATA();
  const Outcome digit = tandem_ok({"run", shared_path("data/onnx/mnist-8.onnx"),
                                   shared_path("data/reference/mnist_28.png"), "--json"});
  CHECK(digit.number("/outputs/0/top/0/0/class") == 8);
  CHECK(digit.number("/outputs/0/top/0/0/score") == Approx(6080.92).epsilon(1e-4));

  const std::string labels = GENERATE("imagenet_1000_winml.txt", "imagenet_1001.txt");
  const Outcome fish =
      tandem_ok({"run", shared_path("data/onnx/SqueezeNet_fp16.onnx"),
                 shared_path("data/reference/squeezenet_fish.png"), "--channel-order", "bgr",
                 "--labels", shared_path("data/labels/" + labels), "--json"});
  CHECK(fish.text("/outputs/0/type") == "float16");
  CHECK(fish.text("/outputs/0/top/0/0/label") == "tench, Tinca tinca");
  CHECK(fish.number("/outputs/0/top/0/0/score") == Approx(0.737793).epsilon(1e-2));
}

TEST_CASE("tandem validate: LeNet-5 has its trained accuracy on all of the test set", "[full]") {
  const std::string data = "/usr/share/datasets/fashion-mnist/";
  SKIP_UNLESS(std::filesystem::exists(data), "dataset-fashion-mnist is not installed");
  const TemporaryFolder folder;
  const std::string script = source_path("examples/lenet5/unpack_test_set.py");
  REQUIRE(std::system(("python3 '" + script + "' '" + folder.path().string() + "'").c_str()) == 0);

  const Outcome report = tandem_ok({"validate", "lenet5", folder / "list.txt", "--json"});
  CHECK(report.number("/scored") == 10000);
  // PyTorch's count on the same weights; a picture that is nearly a tie may fall either way.
  CHECK(report.number("/top1_correct") == Approx(9184).margin(2));
}

}  // namespace
}  // namespace tandem::test
