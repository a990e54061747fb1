// Quantising a model, running it, and seeing what 8 or 16 bits lose.
#include <tandem/npy.hpp>

#include "apps/program.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

struct QuantisedLenet {
  explicit QuantisedLenet(const std::string& flag = "--quiet") {
    tandem_ok({"quantize", "lenet5", list, file, "--devices=cpu", flag});
  }

  TemporaryFolder folder;
  const std::string file = folder / "lenet.onnx";
  const std::string list = source_path("examples/lenet5/samples/list.txt");
  const std::string bag = source_path("examples/lenet5/samples/bag.png");
};

TEST_CASE("quantize: the example keeps its answers, and multiplies only integers") {
  const QuantisedLenet lenet(GENERATE("--quiet", "--signed"));
  CHECK(
      tandem_ok({"validate", lenet.file, lenet.list, "--devices=cpu", "--json"}).number("/top1") ==
      1);
  const Plan plan = Runtime(on_devices({"cpu"})).plan(Network::load(lenet.file));
  CHECK(std::ranges::count(plan.layers, "QConv", &Plan::Layer::op) == 2);
  CHECK(std::ranges::count(plan.layers, "QMatMul", &Plan::Layer::op) == 2);
  CHECK(std::ranges::count(plan.layers, "Quantize", &Plan::Layer::op) == 1);
}

TEST_CASE("plan: limits on the error and on memory reach the runtime") {
  const TemporaryFolder folder;
  GraphMaker g;
  const Network network = g.finish({g.conv(g.input({1, 8, 4, 4}), 8, 1, 1)});
  const std::string model = folder / "model.onnx";
  const std::string sample = folder / "sample.npy";
  network.save(model);
  save_npy(sample, random_inputs(network)[0]);
  const auto plan = tandem_ok({"plan", model, "--devices=cpu", "--max-error=1e-9", "--sample",
                               sample, "--no-adapt", "--json"});
  CHECK(plan.number("/accuracy/error") == 0);
  CHECK(plan.number("/accuracy/options/1/error") > 1e-9);
  CHECK_THAT(tandem_error({"run", model, sample, "--devices=cpu", "--memory=cpu=0.1K"}),
             contains("its limit of 102 bytes"));
}

TEST_CASE("quantize: what cannot be calibrated is refused") {
  const QuantisedLenet lenet;
  const std::string out = lenet.folder / "out.onnx";
  CHECK_THAT(tandem_error({"quantize", lenet.file, lenet.list, out}),
             contains("quantised already"));
  CHECK_THAT(tandem_error({"quantize", "lenet5", lenet.folder.path(), out}),
             contains("no pictures"));
  lenet.folder.write("empty.png", "");
  CHECK_THAT(tandem_error({"quantize", "lenet5", lenet.folder.path(), out, "--devices=cpu"}),
             contains("none of the pictures"));
  CHECK_FALSE(std::filesystem::exists(out));
}

TEST_CASE("a quantised network moves bytes between devices, and gives the same bits", "[large]") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  const QuantisedLenet lenet;
  const Network network = Network::load(lenet.file);
  const Model split = Runtime(on_devices({"cpu", "opencl"}, {{"conv2", "opencl"}})).load(network);
  REQUIRE(split.plan().transfers.size() == 2);
  CHECK(split.plan().transfers[0].bytes == 20 * 12 * 12);
  CHECK(split.plan().transfers[1].bytes == 50 * 8 * 8);
  const Tensor picture = random_tensor({1, 1, 28, 28}, 1, 0, 255);
  CHECK(floats(split.run({picture})[0]) == floats(run(network, on_devices({"cpu"}), {picture})[0]));
}

TEST_CASE("verify: each rounded tensor is compared with the float model's") {
  const QuantisedLenet lenet;
  const Outcome report =
      tandem_ok({"verify", lenet.file, lenet.bag, "--against=lenet5", "--devices=cpu", "--json"});
  REQUIRE(report.count("/tensors") == 8);
  CHECK(report.text("/tensors/1/name") == "conv1");
  CHECK(report.number("/tensors/1/error") > 1e-3);
  CHECK(report.number("/tensors/1/error") < 5e-2);
}

TEST_CASE("verify: a layer in 16 bits shows its loss, and later layers inherit it", "[large]") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  const Outcome report =
      tandem_ok({"verify", "lenet5", "--devices=opencl", "--layer-precision=conv2=f16", "--json"});
  REQUIRE(report.text("/layers/2/name") == "conv2");
  CHECK(report.number("/layers/1/accumulated") < 1e-5);
  CHECK(report.number("/layers/2/error") > 1e-5);
  CHECK(report.number("/layers/3/error") == 0);
  CHECK(report.number("/layers/3/accumulated") > 1e-5);
}

TEST_CASE("plan: a layer says when its device lacks the precision, and a pattern must match") {
  const Outcome plan = tandem_ok(
      {"plan", "lenet5", "--devices=reference", "--layer-precision=conv2=bf16", "--json"});
  CHECK(plan.count("/layers/0/warnings") == 0);
  CHECK_THAT(plan.text("/layers/2/warnings/0"), contains("bf16"));
  CHECK_THAT(tandem_error({"plan", "lenet5", "--devices=cpu", "--layer-precision=conv9=f16"}),
             contains("conv9"));
}

}  // namespace
}  // namespace tandem::test
