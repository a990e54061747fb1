// Every variant of the kernels, in both precisions. CMakeLists.txt runs some under Oclgrind too.
#include <array>
#include <atomic>
#include <cmath>
#include <thread>

#include "extremes.hpp"
#include "gpu/packing.hpp"
#include "gpu/variants.hpp"
#include "helpers.hpp"

namespace tandem::test {
namespace {

/// Products that overhang every tile in rows, columns and depth, and one deep enough to be split.
Network ragged_products() {
  GraphMaker g;
  const auto x = g.input({2, 10, 13, 11});
  const auto wide = g.conv(x, 133, 1, 1);
  const auto grouped = g.conv(x, 6, 3, 2, {{"group", std::int64_t{2}}, {"pads", Ints{1, 0, 1, 1}}});
  const auto sum = g.op("Add", {g.conv(grouped, 6, 1, 1), grouped});
  const auto pooled = g.op("MaxPool", {x}, {{"kernel_shape", Ints{3, 3}}});
  const auto deep = g.conv(wide, 5, 5, 5, {{"strides", Ints{3, 3}}});
  return g.finish({wide, g.op("Elu", {sum}), pooled, deep});
}

/// Everything is a multiple of eight, so a GPU uses its kernels for aligned tensors.
Network separable_block() {
  GraphMaker g;
  graph::Attributes depthwise{{"group", std::int64_t{24}}, {"strides", Ints{2, 1}}};
  depthwise.insert(kPadded.begin(), kPadded.end());
  const auto x = g.op("Relu", {g.conv(g.input({2, 24, 7, 5}), 24, 3, 3, depthwise)});
  return g.finish({g.op("Relu", {g.conv(x, 16, 1, 1)})});
}

/// Tunes a network, then edits the file: each problem that starts with a key gets that choice.
Methods with_choices(const Network& network, Config config,
                     const std::map<std::string, std::string>& choices) {
  const TemporaryFolder folder;
  auto& options = config.plugins[gpu_plugin()].options;
  options.insert({{"tuner", "rapid"}, {"tuner_file", folder / "tuning"}});
  Runtime(config).load(network);
  std::string text = read_text(folder / "tuning");
  for (const auto& [problem, choice] : choices) {
    for (std::size_t at = 0; (at = text.find('\t' + problem, at)) != std::string::npos;) {
      at = text.find('\t', at + 1) + 1;
      text.replace(at, text.find('\t', at) - at, choice);
    }
  }
  folder.write("tuning", text);
  options["tuner"] = "off";
  check_nans(network, config);
  return checked_launches(network, config);
}

Methods with_depthwise_fused(const std::string& tile, Precision precision) {
  return with_choices(separable_block(),
                      on_gpu({{"test_tile", tile}, {"chain", "false"}}, precision),
                      {{"depthwise-fusion", "yes"}});
}

Network separable_network(std::int64_t side, int blocks) {
  GraphMaker g;
  auto x = g.conv(g.input({1, 3, side, side + 2}), 16, 3, 3,
                  {{"strides", Ints{2, 2}}, {"pads", Ints{1, 1, 1, 1}}});
  for (int block = 0; block < blocks; ++block) {
    const auto separate =
        g.conv(x, 16, 3, 3, {{"group", std::int64_t{16}}, {"pads", Ints{1, 1, 1, 1}}});
    x = g.op("Relu", {g.op("Add", {g.conv(g.conv(separate, 24, 1, 1), 16, 3, 3, kPadded), x})});
  }
  return g.finish(
      {g.op("AveragePool", {x}, {{"kernel_shape", Ints{6, 7}}, {"strides", Ints{6, 7}}})});
}

Network every_kernel() {
  GraphMaker g;
  const auto x = g.input({1, 5, 6, 7});
  const auto winograd = g.op("Relu", {g.op("Add", {g.conv(x, 5, 3, 3, kPadded), x})});
  g.graph.nodes[0].hints["method"] = "winograd";
  const auto doubled = g.conv(winograd, 10, 3, 2, {{"group", std::int64_t{5}}});
  const auto normal = g.op("LRN", {doubled}, {{"size", std::int64_t{3}}});
  const auto deep = g.conv(g.conv(normal, 40, 1, 1), 6, 3, 3);
  const auto mean = g.op("AveragePool", {winograd}, {{"kernel_shape", Ints{6, 7}}});
  const auto rows = g.op("Reshape", {mean}, {{"shape", Ints{1, 5}}});
  const auto logits = g.op("Gemm", {rows, g.random_constant({5, 70}), g.random_constant({70})});
  const auto square = g.op("MatMul", {x, g.op("Transpose", {x}, {{"perm", Ints{0, 1, 3, 2}}})});
  return g.finish({deep, g.op("Softmax", {logits}), square});
}

void check_tiles(gpu::Engine engine, Precision precision) {
  const auto& catalogue = gpu_plugin() == "opencl" ? gpu::kOpenClCatalogue : gpu::kVulkanCatalogue;
  for (const gpu::Tile& tile : catalogue.tiles) {
    if (tile.engine != engine || !suits_any_product(tile)) continue;
    INFO(tile.name());
    const bool portable = precision == Precision::kFloat16 && engine != gpu::Engine::kMatrix;
    const Config config = on_gpu({{"test_tile", tile.name()},
                                  {"chain", "false"},
                                  {matrix_option(), portable ? "false" : "true"}},
                                 precision);
    CHECK(count_of(checked_launches(ragged_products(), config), tile.name()) > 0);
    check_nans(ragged_products(), config);
  }
}

}  // namespace

TEST_CASE("every tile without local memory is right", "[large]") {
  check_tiles(gpu::Engine::kDirect, Precision::kFloat32);
}

TEST_CASE("every tile with local memory is right", "[large]") {
  check_tiles(gpu::Engine::kStaged, Precision::kFloat32);
}

TEST_CASE("every tile for matrix units is right", "[large]") {
  SKIP_UNLESS(device_is("NVIDIA") || device_is("matrices"), "the device has no matrix units");
  check_tiles(gpu::Engine::kMatrix, Precision::kFloat16);
  CHECK(count_of(with_depthwise_fused("matrix32x64x64w256", Precision::kFloat16), "depthwise+") ==
        1);
}

TEST_CASE("every tile for compute capability 9.0 is right", "[large][opencl]") {
  SKIP_UNLESS(device_is("H100") || device_is("H200"), "the device has no warpgroups");
  GraphMaker g;
  const auto x = g.op("Gelu", {g.conv(g.input({2, 40, 13, 11}), 136, 3, 3, kPadded)});
  const Network network = g.finish({g.op("Add", {g.conv(x, 136, 1, 1), x})});
  for (const gpu::Tile& tile : gpu::kOpenClCatalogue.tiles) {
    if (tile.is_light || suits_any_product(tile)) continue;
    const Config config = on_gpu({{"test_tile", tile.name()}}, Precision::kFloat16);
    CHECK(count_of(checked_launches(network, config), tile.name()) > 0);
    check_nans(network, config);
  }
}

TEST_CASE("common activations are right in the kernels that have them inline",
          "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "the device has only the general kernels");
  GraphMaker g;
  const auto x = g.conv(g.input({1, 4, 3, 3}), 8, 1, 1);
  const auto branch = [&] { return g.conv(x, 8, 1, 1); };
  const auto swished = g.conv(x, 8, 5, 5, {{"group", std::int64_t{8}}, {"pads", Ints(4, 2)}});
  const Network network =
      g.finish({g.op("Gelu", {branch()}), g.op("Gelu", {branch()}, {{"approximate", "tanh"}}),
                g.op("Sigmoid", {branch()}), g.op("HardSigmoid", {branch()}),
                g.op("HardSwish", {branch()}), g.op("Mul", {swished, g.op("Sigmoid", {swished})})});
  for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
    const Config config =
        on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}}, precision);
    checked_launches(network, config);
    check_nans(network, config);
  }
}

TEST_CASE("large depthwise windows can share their taps", "[full]") {
  GraphMaker g;
  auto x = g.input({2, 6, 5, 11});
  for (const std::int64_t side : {5, 7})
    x = g.conv(x, 6, side, side, {{"group", std::int64_t{6}}, {"pads", Ints{3, 2, 3, 3}}});
  const Methods methods =
      with_choices(g.finish({x}), on_gpu({{"chain", "false"}}), {{"launch f32 4,", "strips64"}});
  CHECK(count_of(methods, "strips") == 2);
}

TEST_CASE("dilated depthwise windows, and those of any size, can share their taps", "[full]") {
  GraphMaker g;
  const auto depthwise = [&](graph::ValueId x, int height, int width, std::int64_t dilation) {
    const Ints pads{height / 2, width / 2 * dilation, height / 2, width / 2 * dilation};
    return g.conv(x, 6, height, width,
                  {{"group", std::int64_t{6}}, {"pads", pads}, {"dilations", Ints{1, dilation}}});
  };
  const auto x =
      depthwise(depthwise(depthwise(g.input({2, 6, 5, 13}), 9, 9, 1), 1, 11, 3), 4, 5, 2);
  const Methods methods =
      with_choices(g.finish({x}), on_gpu({{"chain", "false"}}), {{"launch f32 4,", "strips64"}});
  CHECK(count_of(methods, "strips") == 3);
}

TEST_CASE("the portable kernels are right in half precision", "[large]") {
  const Config config =
      on_gpu({{"test_tile", "staged32x32x16w64"}, {matrix_option(), "false"}}, Precision::kFloat16);
  CHECK(count_of(checked_launches(ragged_products(), config), "staged") > 0);
  check_nans(ragged_products(), config);
}

TEST_CASE("a split reduction gives the same bits every time", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "work-groups of the device cannot read each other's results");
  GraphMaker g;
  const Network network = g.finish({g.conv(g.input({1, 40, 3, 3}), 16, 3, 3)});
  const Config config = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}});
  REQUIRE(count_of(checked_launches(network, config), "/") == 1);
  const Model model = Runtime(config).load(network);
  const std::vector<Tensor> inputs = random_inputs(network);
  const std::vector<float> first = floats(model.run(inputs)[0]);
  for (int run = 0; run < 3; ++run) REQUIRE(floats(model.run(inputs)[0]) == first);
}

TEST_CASE("layers that depend on each other run as one chained launch", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "work-groups of the device cannot read each other's results");
  const Config config = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}});
  CHECK(count_of(checked_launches(separable_network(11, 1), config), "levels chained") == 1);
  check_nans(separable_network(11, 1), config);
}

TEST_CASE("taps that a chain computes are used only after it", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "work-groups of the device cannot read each other's results");
  GraphMaker g;
  const auto taps = g.conv(g.input({8, 4, 3, 3}), 1, 1, 1);
  const auto image = g.conv(g.random_constant({1, 4, 6, 6}), 8, 1, 1);
  const Network network = g.finish({g.op("Conv", {image, taps}, {{"group", std::int64_t{8}}})});
  const Config config = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}});
  CHECK(count_of(checked_launches(network, config), "depthwise plain") == 1);
}

TEST_CASE("chained launches on several queues neither block nor disturb each other", "[large]") {
  SKIP_UNLESS(device_is("NVIDIA"), "the device does not chain by itself");
  const Network network = separable_network(151, 12);
  const std::array inputs{random_inputs(network, 1), random_inputs(network, 2)};
  for (const Precision precision : {Precision::kFloat32, Precision::kFloat16}) {
    const Config config = on_gpu({}, precision);
    REQUIRE(count_of(checked_launches(network, config), "levels chained") > 0);
    const Model model = Runtime(config).load(network);
    const std::array expected{floats(model.run(inputs[0])[0]), floats(model.run(inputs[1])[0])};
    std::atomic<int> wrong = 0;
    std::vector<std::jthread> threads(6);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int run = 0; run < 1000; ++run) {
          wrong += floats(model.run(inputs[run % 2])[0]) != expected[run % 2];
        }
      });
    }
    for (std::jthread& thread : threads) thread.join();
    CHECK(wrong == 0);
  }
}

TEST_CASE("neighbouring windows can share their taps", "[large]") {
  GraphMaker g;
  const auto x = g.input({2, 6, 5, 11});
  std::vector<graph::ValueId> outputs;
  for (const std::int64_t stride : {1, 2}) {
    graph::Attributes window{{"strides", Ints{stride, 1}}, {"pads", Ints{1, 1, 0, 1}}};
    graph::Attributes grouped = window;
    grouped["group"] = std::int64_t{6};
    window["kernel_shape"] = Ints{3, 3};
    const auto largest = g.op("MaxPool", {x}, window);
    outputs.push_back(g.op("Add", {g.conv(x, 6, 3, 3, grouped), largest}));
    outputs.push_back(g.op("AveragePool", {x}, window));
  }
  const Methods methods =
      with_choices(g.finish(outputs), on_gpu({{"chain", "false"}}),
                   {{"launch f32 3,", "strips64"}, {"launch f32 4,", "strips64"}});
  CHECK(count_of(methods, "strips") >= 2);
}

TEST_CASE("a depthwise convolution can be fused into a pointwise one", "[large]") {
  const Methods methods = with_depthwise_fused("staged32x32x16w64", Precision::kFloat32);
  CHECK(count_of(methods, "depthwise") == 1);
  CHECK(count_of(methods, "depthwise+product") == 1);
}

TEST_CASE("every kind of kernel is right in both precisions", "[large][simulate]") {
  CHECK(error_against_reference(every_kernel(), on_gpu()) < 1e-5);
  CHECK(error_against_reference(every_kernel(), on_gpu({}, Precision::kFloat16)) < 3e-3);
}

TEST_CASE("work-items that share the depth of a tile add it up", "[large][slices]") {
  const Config config = on_gpu({{"test_tile", "staged64x32x32w256"}});
  CHECK(error_against_reference(separable_block(), config) < 1e-5);
}

TEST_CASE("every kind of kernel can do without local memory", "[large]") {
  const Methods methods = checked_launches(every_kernel(), on_gpu({{"local_memory", "false"}}));
  CHECK(count_of(methods, "staged") + count_of(methods, "shared") == 0);
}

TEST_CASE("half storage keeps its sums in float32", "[large]") {
  GraphMaker g;
  const auto mean =
      g.op("AveragePool", {g.input({1, 1, 112, 112})}, {{"kernel_shape", Ints{112, 112}}});
  const auto normal = g.op("LRN", {g.input({1, 5, 1, 1})}, {{"size", std::int64_t{5}}});
  const Network network = g.finish({mean, g.op("Softmax", {g.input({1, 2})}), normal});
  const std::vector inputs{random_tensor({1, 1, 112, 112}, 1, 8, 8),
                           random_tensor({1, 5, 1, 1}, 2, 200, 255),
                           float_tensor({1, 2}, {1000, 1001})};
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = run(network, on_gpu({}, Precision::kFloat16), inputs);
  for (std::size_t i = 0; i < 3; ++i) CHECK(relative_error(actual[i], expected[i]) < 1e-3);
}

TEST_CASE("weights round to the nearest half") {
  using gpu::to_half;
  CHECK(to_half(1) == 0x3c00);
  CHECK(to_half(-2.5F) == 0xc100);
  CHECK(to_half(1 + 0x1p-11F) == 0x3c00);
  CHECK(to_half(1 + 0x3p-11F) == 0x3c02);
  CHECK(to_half(65519) == 0x7bff);
  CHECK(to_half(65520) == 0x7c00);
  CHECK(to_half(0x3p-25F) == 0x0002);
  CHECK(to_half(0x1p-25F) == 0x0000);
  CHECK(to_half(0x1.fffp-15F) == 0x0400);
  CHECK(to_half(NAN) == 0x7e00);
}

TEST_CASE("division by multiplication is exact up to 2^31") {
  for (const std::uint32_t d : {1U, 2U, 3U, 7U, 299U, 4096U, 65537U, 0x3fffffffU, 0x40000000U}) {
    const gpu::Divisor divisor = gpu::make_divisor(d);
    const std::uint32_t last = 0x7fffffff / d * d;
    for (const std::uint32_t n : {0U, d - 1, d, last - 1, last, 0x7fffffffU}) {
      const auto high = static_cast<std::uint32_t>(std::uint64_t{n} * divisor.multiplier >> 32);
      CHECK((high + n) >> divisor.shift == n / d);
    }
  }
}

TEST_CASE("a few work-groups can do the work of many", "[opencl][large]") {
  for (const Network& network : {ragged_products(), separable_network(24, 1)})
    checked_launches(network, on_gpu({{"test_groups", "4"}}));
}

}  // namespace tandem::test
