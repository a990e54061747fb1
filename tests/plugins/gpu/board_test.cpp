// The paths of Arm boards, which any driver takes when it is told to imitate one.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "gpu/boards.hpp"
#include "gpu/submissions.hpp"
#include "helpers.hpp"

namespace tandem::test {
namespace {

Config on_board(const std::string& family) { return on_gpu({{"imitate", family}}); }

/// Its convolution is too much for one submission, and both devices read what the host pools.
Network handed_over_network() {
  GraphMaker g;
  const auto x = g.conv(g.input({1, 16, 24, 24}), 32, 3, 3, kPadded);
  const auto pooled = g.op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}});
  return g.finish({g.op("Abs", {g.op("Add", {pooled, g.op("Sigmoid", {pooled})})})});
}

gpu::Limits limits_after_fitting(const std::string& name, int units, bool has_fast_local_memory) {
  gpu::Limits limits{
      .compute_units = units, .local_bytes = 1 << 15, .fast_local_memory = has_fast_local_memory};
  sdk::Options none({});
  gpu::fit_to_board(limits, name, true, gpu::BoardSettings(none));
  return limits;
}

}  // namespace

TEST_CASE("what a board's driver is known to misstate is not believed", "[opencl]") {
  CHECK(limits_after_fitting("FD618", 9999, false).compute_units == 1);
  CHECK(limits_after_fitting("FD740", 9999, false).compute_units == 6);
  CHECK(limits_after_fitting("FD740", 9999, false).fast_local_memory);
  CHECK(limits_after_fitting("QUALCOMM Adreno(TM)", 3, true).compute_units == 3);
  CHECK_FALSE(limits_after_fitting("Mali-G610 (Panfrost)", 4, true).fast_local_memory);
  CHECK(limits_after_fitting("V3D 7.1.7.0", 1, false).submission_work > 0);
  CHECK(limits_after_fitting("NVIDIA H200", 132, true).submission_work == 0);
}

TEST_CASE("a long launch is cut into parts that cover each work-group once", "[opencl]") {
  gpu::Launch launch{.kernel = {.kind = gpu::Kind::kProduct}, .groups = 1007};
  launch.jobs = {{.first_group = 0, .rows = 1000, .columns = 64, .depth = 4000, .batches = 1},
                 {.first_group = 1000, .rows = 7, .columns = 64, .depth = 9, .batches = 1}};
  const std::vector<gpu::Launch> launches(2, launch);
  CHECK(gpu::cut_launches(launches, {}).size() == 2);

  const gpu::Limits limits{.submission_work = 10'000'000};
  const std::vector<gpu::LaunchPart> parts = gpu::cut_launches(launches, limits);
  int next = 0;
  double work = 0;
  for (const gpu::LaunchPart& part : gpu::parts_of(parts, 1)) {
    CHECK(part.first_group == next);
    CHECK(part.work <= 10'000'000);
    next += part.groups;
    work += part.work;
  }
  CHECK(next == 1007);
  CHECK(work == Approx(1000.0 * 64 * 4000).epsilon(0.02));
}

TEST_CASE("tensors change hands rightly on each board, in place where it can", "[large][boards]") {
  const std::string family = GENERATE("none", "mali", "adreno", "videocore");
  INFO(family);
  const Network network = handed_over_network();
  Config config = on_board(family);
  config.devices.emplace_back("reference");
  config.pins = {{"MaxPool*", "reference"}, {"Add*", "reference"}};
  const Model model = Runtime(config).load(network);
  const Model oracle = Runtime(on_devices({"reference"})).load(network);
  const std::vector<Tensor> inputs = model.create_inputs();
  std::vector<Tensor> outputs = model.create_outputs();
  for (std::uint32_t seed = 0; seed < 3; ++seed) {
    Tensor input = inputs[0];
    std::ranges::copy(random_inputs(network, seed)[0].bytes(), input.bytes().begin());
    model.run(inputs, outputs);
    CHECK(relative_error(outputs[0], oracle.run(inputs)[0]) < 1e-5);
  }
  if (gpu_device().memory == "shared") {
    const bool is_in_place = family == "none" || (family == "mali" && device_is("Portable"));
    // The input, the pooled tensor and the output. The others are mapped.
    const std::size_t elements = 16 * 24 * 24 + 2 * 32 * 23 * 23;
    CHECK(model.bytes_copied() == (is_in_place ? 0 : 3 * elements * sizeof(float)));
  }
  const std::vector<Tensor> ordinary = random_inputs(network, 9);
  CHECK(relative_error(model.run(ordinary)[0], oracle.run(ordinary)[0]) < 1e-5);
}

TEST_CASE("a board without a clock still gives a profile", "[large][boards]") {
  CHECK(count_of(checked_launches(handed_over_network(), on_board("mali")), "product") == 1);
}

TEST_CASE("a board needs no 64-bit integers to look up, compare and cast them", "[large][boards]") {
  const std::string family = GENERATE("mali", "videocore");
  GraphMaker g;
  const auto x = g.graph.add_input("x", DataType::kInt64, {5});
  const auto indices = g.graph.add_input("indices", DataType::kInt64, {5});
  const auto cast = [&](graph::ValueId from, DataType type) {
    return g.op("Cast", {from}, {{"to", static_cast<std::int64_t>(type)}});
  };
  const auto picked = g.op("Gather", {x, indices}, {{"axis", std::int64_t{0}}});
  const auto real = cast(x, DataType::kFloat32);
  const Network network = g.finish({picked, g.op("Less", {x, picked}), g.op("Equal", {x, picked}),
                                    real, cast(real, DataType::kInt64)});
  const Model model = Runtime(on_board(family)).load(network);
  const std::vector<Tensor> inputs = model.create_inputs();
  const auto fill = [](Tensor tensor, const std::vector<std::int64_t>& values) {
    std::ranges::copy(values, tensor.values<std::int64_t>().begin());
  };
  fill(inputs[0], {-1, 1LL << 32, -(1LL << 40) - 12345, (1LL << 60) + (1LL << 36) + 1, 0});
  fill(inputs[1], {1LL << 32, 0, 0, 0, 0});
  CHECK_THROWS_WITH(model.run(inputs), contains("4294967296"));
  fill(inputs[1], {3, -1, 2, 1, -5});
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = model.run(inputs);
  for (std::size_t i = 0; i < expected.size(); ++i)
    CHECK(std::ranges::equal(actual[i].bytes(), expected[i].bytes()));
}

TEST_CASE("a board gets a long partition in several submissions", "[.planted]") {
  const auto counted = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "submissions_so_far"));
  const auto submissions_on = [&](const char* family) {
    GraphMaker g;
    const Network network = g.finish({g.conv(g.input({1, 16, 32, 32}), 32, 3, 3, kPadded)});
    const Model model = Runtime(on_board(family)).load(network);
    const std::vector<Tensor> inputs = random_inputs(network);
    model.run(inputs);
    const int before = counted();
    model.run(inputs);
    return counted() - before;
  };
  CHECK(submissions_on("none") == 1);
  CHECK(submissions_on("mali") >= 5);
}

TEST_CASE("a loader is found under another name, and none is no error", "[large][loader]") {
  if (const char* const expected = std::getenv("TANDEM_TEST_LOADER")) {
    const std::vector<PluginInfo> plugins = Runtime().plugins();
    const PluginInfo& plugin = *std::ranges::find(plugins, gpu_plugin(), &PluginInfo::name);
    CHECK(plugin.refusal.empty());
    CHECK(plugin.devices.empty() == (std::strcmp(expected, "none") == 0));
    return;
  }
  const bool is_opencl = gpu_plugin() == "opencl";
  const std::string usual = is_opencl ? "libOpenCL.so" : "libvulkan.so";
  Dl_info real{};
  REQUIRE(dladdr(dlsym(dlopen((usual + ".1").c_str(), RTLD_LAZY),
                       is_opencl ? "clGetPlatformIDs" : "vkCreateInstance"),
                 &real) != 0);
  const std::vector<std::string> names =
      is_opencl ? Methods{"none", "libOpenCL.so", "libGLES_mali.so", "libOpenCL-pixel.so"}
                : Methods{"none", "libvulkan.so"};
  for (const std::string& name : names) {
    INFO(name);
    // An empty file hides the library of its name.
    const TemporaryFolder folder;
    folder.write(usual + ".1", "");
    if (name != usual) folder.write(usual, "");
    if (name == "libOpenCL-pixel.so") {
      std::filesystem::create_symlink(build_path("test-plugins/libpixel_loader.so"), folder / name);
      std::filesystem::create_symlink(real.dli_fname, folder / "libOpenCL-behind.so");
    } else if (name != "none") {
      std::filesystem::create_symlink(real.dli_fname, folder / name);
    }
    CHECK(run_again(
              "TANDEM_TEST_LOADER=" + name + " LD_LIBRARY_PATH='" + folder.path().string() + "'",
              "[loader]") == 0);
  }
}

}  // namespace tandem::test
