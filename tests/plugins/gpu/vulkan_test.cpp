// What the Vulkan plugin does and the OpenCL one does not.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "helpers.hpp"

namespace tandem::test {

TEST_CASE("the validation layer is loaded", "[vulkan]") {
  const Model model = Runtime(on_gpu()).load(small_network());
  CHECK_THAT(read_text("/proc/self/maps"), contains("libVkLayer_khronos_validation"));
}

TEST_CASE("a recording follows the buffers that each run brings", "[vulkan]") {
  const Network network = small_network();
  Config config = on_gpu({{"zero_copy", GENERATE("true", "false")}});
  config.devices.emplace_back("reference");
  config.pins = {{"MaxPool*", "reference"}};
  const Model model = Runtime(config).load(network);
  for (std::uint32_t seed = 0; seed < 4; ++seed) {
    const std::vector<Tensor> inputs = random_inputs(network, seed);
    const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
    auto first = model.submit(inputs);
    auto second = model.submit(inputs);
    CHECK(relative_error(first.get()[0], expected) < 1e-5);
    CHECK(relative_error(second.get()[0], expected) < 1e-5);
  }
}

TEST_CASE("more pinned tensors than a queue keeps recordings for all get their own", "[vulkan]") {
  const Network network = small_network();
  const Model model = Runtime(on_gpu({{"zero_copy", "false"}})).load(network);
  const Model oracle = Runtime(on_devices({"reference"})).load(network);
  std::vector<std::vector<Tensor>> inputs(20);
  std::ranges::generate(inputs, [&] { return model.create_inputs(); });
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    const std::vector<Tensor>& pinned = inputs[seed < 40 ? seed % 20 : seed % 3];
    Tensor input = pinned[0];
    std::ranges::copy(random_inputs(network, seed)[0].bytes(), input.bytes().begin());
    CHECK(relative_error(model.run(pinned)[0], oracle.run(pinned)[0]) < 1e-5);
  }
}

// A compiler can drop the qualifier without a word, and only a real GPU then gives wrong results.
TEST_CASE("a chained shader's accesses to tensors are coherent, and fenced", "[vulkan]") {
  constexpr std::uint32_t kMemoryBarrier = 225;
  constexpr std::uint32_t kLoad = 61;
  constexpr std::uint32_t kStore = 62;
  constexpr std::uint32_t kAlignedAndAvailable = 0x2a;
  constexpr std::uint32_t kAlignedAndVisible = 0x32;
  const std::string text = read_text(build_path("plugins/vulkan/staged_chained.words"));
  std::vector<std::uint32_t> words;
  for (std::size_t at = 0; (at = text.find("0x", at)) != std::string::npos; at += 10)
    words.push_back(std::stoul(text.substr(at, 10), nullptr, 16));
  // By the alignment that they state: words, pairs and chunks.
  std::set<std::uint32_t> loads;
  std::set<std::uint32_t> stores;
  int fences = 0;
  for (std::size_t at = 5; at < words.size(); at += words[at] >> 16) {
    const std::uint32_t operation = words[at] & 0xffff;
    const std::uint32_t length = words[at] >> 16;
    if (operation == kMemoryBarrier) ++fences;
    if (operation == kLoad && length > 5 && words[at + 4] == kAlignedAndVisible)
      loads.insert(words[at + 5]);
    if (operation == kStore && length > 4 && words[at + 3] == kAlignedAndAvailable)
      stores.insert(words[at + 4]);
  }
  CHECK(loads == std::set<std::uint32_t>{4, 8, 16});
  CHECK(stores == loads);
  CHECK(fences > 0);
}

TEST_CASE("sines stay right far from zero", "[vulkan]") {
  GraphMaker g;
  const auto x = g.input({6});
  const std::vector<float> angles{1e-4F, -3.1415927F, 1000.5F, -123456.7F, 3e7F, 1e30F};
  const std::vector<Tensor> actual =
      run(g.finish({g.op("Sin", {x}), g.op("Cos", {x})}), on_gpu(), {float_tensor({6}, angles)});
  for (std::size_t i = 0; i < angles.size(); ++i) {
    CHECK(floats(actual[0])[i] == Approx(std::sin(angles[i])).margin(1e-6));
    CHECK(floats(actual[1])[i] == Approx(std::cos(angles[i])).margin(1e-6));
  }
}

TEST_CASE("64-bit integers are cast without the device's help", "[vulkan]") {
  GraphMaker g;
  const auto x = g.graph.add_input("x", DataType::kInt64, {5});
  const auto cast = [&](graph::ValueId from, DataType type) {
    return g.op("Cast", {from}, {{"to", static_cast<std::int64_t>(type)}});
  };
  const auto as_float = cast(x, DataType::kFloat32);
  const Network network = g.finish({as_float, cast(as_float, DataType::kInt64)});
  const std::vector<std::int64_t> values{-1, 1LL << 32, -(1LL << 40) - 12345,
                                         (1LL << 60) + (1LL << 36) + 1, -(1LL << 62)};
  Tensor input(DataType::kInt64, {5});
  std::memcpy(input.bytes().data(), values.data(), input.bytes().size());
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), {input});
  const std::vector<Tensor> actual = run(network, on_gpu(), {input});
  CHECK(floats(actual[0]) == floats(expected[0]));
  CHECK(std::ranges::equal(actual[1].bytes(), expected[1].bytes()));
}

TEST_CASE("a sum that lavapipe would cut short is refused", "[vulkan]") {
  SKIP_UNLESS(gpu_device().description.starts_with("llvmpipe"), "the driver is another");
  const auto convolution_of = [](std::int64_t channels) {
    GraphMaker g;
    return g.finish({g.conv(g.input({1, channels, 1, 1}), 4, 1, 1)});
  };
  const Config config = on_gpu({{"local_memory", "false"}});
  CHECK(error_against_reference(convolution_of(20'000), config) < 1e-4);
  CHECK_THROWS_WITH(Runtime(config).load(convolution_of(300'000)),
                    contains("cuts long loops short"));
}

TEST_CASE("one chip behind two APIs is never given two requests at once", "[vulkan][large]") {
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  const TemporaryFolder cache;
  Config config = on_devices({"opencl", "vulkan"});
  config.goal = Goal::kThroughput;
  config.cache_folder = cache.path();
  const Plan plan = Runtime(config).plan(small_network());
  REQUIRE(plan.candidates.size() == 2);
  CHECK(*plan.candidates[0].measured_ms <= 1.02 * plan.candidates[1].measured_ms.value());
  CHECK(plan.partitions.size() == 1);
}

}  // namespace tandem::test
