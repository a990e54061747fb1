// Which kernels a first load builds and times.
#include "gpu/build_time.hpp"
#include "helpers.hpp"

namespace tandem::test {
namespace {

/// The least that a short tuning times.
Network large_pointwise(std::int64_t channels = 64) {
  GraphMaker g;
  return g.finish({g.conv(g.input({1, channels, 32, 32}), 64, 1, 1)});
}

Config imitating(const std::string& family, Precision precision = Precision::kFloat32) {
  return on_gpu({{"imitate", family}, {"tuner", "off"}}, precision);
}

}  // namespace

TEST_CASE("a kernel that gains little is not built if time is short", "[opencl]") {
  const auto tiles = gpu::kOpenClCatalogue.tiles;
  const auto variant = [&](int tile, double ns) {
    return gpu::Variant{{.kind = gpu::Kind::kProduct, .tile = &tiles[tile]}, 1, ns};
  };
  const auto second_tile = [&](double seconds, double slower_ns) {
    const std::vector<gpu::Variants> batches{{variant(0, 1e6), variant(1, 2e6)},
                                             {variant(1, 1e6), variant(0, slower_ns)}};
    return gpu::cheapest_within(seconds, batches, gpu::kOpenClCatalogue)[1].kernel.tile;
  };
  const double one_kernel = gpu::build_seconds(variant(0, 0).kernel);
  CHECK(second_tile(2.5 * one_kernel, 1.01e6) == &tiles[1]);
  CHECK(second_tile(1.5 * one_kernel, 1.01e6) == tiles.data());
  CHECK(second_tile(1.5 * one_kernel, 1.5e6) == &tiles[1]);
  // Far over the limit, a little more speed is given up.
  CHECK(second_tile(1.5 * one_kernel, 1.12e6) == &tiles[1]);
  CHECK(second_tile(1.1 * one_kernel, 1.12e6) == tiles.data());
}

TEST_CASE("a long chain is right without the code that it does not need", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "the device has no chains");
  GraphMaker g;
  auto x = g.input({1, 8, 4, 4});
  for (int i = 0; i < 20; ++i) x = g.conv(x, 8, 1, 1);
  x = g.op("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}});
  const Network network = g.finish({g.conv(x, 8, 1, 1)});
  const Config chained = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}});
  CHECK(count_of(checked_launches(network, chained), "22 levels") == 1);
}

TEST_CASE("products are right without the activations that they do not need", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "the device builds every kernel whole");
  const std::string activation = GENERATE("Gelu", "HardSigmoid", "Sigmoid");
  GraphMaker g;
  auto x = g.input({1, 8, 2, 2});
  for (int i = 0; i < 19; ++i) x = g.conv(x, 8, 1, 1);
  const Network network = g.finish({g.conv(g.op(activation, {g.conv(x, 8, 1, 1)}), 8, 1, 1)});
  const Config config = on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}});
  CHECK(count_of(checked_launches(network, config), "21 levels") == 1);
}

TEST_CASE("an unknown GPU is tuned once, on its large products", "[large][boards]") {
  const TemporaryFolder cache;
  Config config = on_gpu({{"imitate", "mali"}});
  config.cache_folder = cache.path();
  Methods first;
  CHECK_THAT(log_of([&] { first = checked_launches(large_pointwise(), config); }),
             contains("tuning step 1 of 1"));
  CHECK_THAT(log_of([&] {
               CHECK(checked_launches(large_pointwise(), config) == first);
               checked_launches(large_pointwise(60), config);
             }),
             !contains("tuning step"));
  config.plugins[gpu_plugin()].options["tuner"] = "off";
  CHECK_THAT(log_of([&] { checked_launches(large_pointwise(68), config); }),
             !contains("tuning step"));
}

TEST_CASE("an Adreno's products are right in halves and through images", "[large][boards]") {
  const bool is_half = GENERATE(false, true);
  GraphMaker g;
  const Network network =
      g.finish({g.conv(g.conv(g.input({1, 40, 9, 9}), 40, 3, 3, kPadded), 24, 1, 1)});
  const Config config = imitating("adreno", is_half ? Precision::kFloat16 : Precision::kFloat32);
  Methods methods;
  CHECK_THAT(log_of([&] { methods = checked_launches(network, config); }), !contains("wrongly"));
  CHECK(count_of(methods, "product direct") == 2);
  if (device_is("Portable")) CHECK(count_of(methods, "textured") == 2);
  if (gpu_plugin() == "vulkan") CHECK(count_of(methods, "16-bit") == (is_half ? 2 : 0));
}

TEST_CASE("a board's sums of halves survive overflow and tiny terms", "[large][boards]") {
  // The first products overflow a half before they cancel, and the others round to nothing.
  const bool is_huge = GENERATE(true, false);
  Tensor weights(DataType::kFloat32, {4, 32, 1, 1});
  Tensor input(DataType::kFloat32, {1, 32, 2, 2});
  for (int i = 0; i < 128; ++i) {
    const float huge = i % 32 < 16 ? 64.F : i % 32 < 31 ? -64.F : 0.F;
    weights.values<float>()[i] = is_huge ? huge : 0x1p-13F;
    input.values<float>()[i] = is_huge ? 128.F : 0x1p-13F;
  }
  GraphMaker g;
  const Network network = g.finish({g.op("Conv", {g.input({1, 32, 2, 2}), g.constant(weights)})});
  const Tensor result = run(network, imitating("adreno", Precision::kFloat16), {input})[0];
  CHECK(floats(result) == std::vector<float>(16, is_huge ? 8192.F : 0x1p-21F));
}

TEST_CASE("a board normalises rows and attends with few registers", "[large][boards]") {
  GraphMaker g;
  const auto x = g.op("LayerNormalization",
                      {g.input({1, 2, 6, 24}), g.random_constant({24}), g.random_constant({24})});
  const Network network = g.finish({g.op("Attention", {x, x, x}, {{"scale", 0.2F}})});
  const Methods methods = checked_launches(network, imitating("mali"));
  CHECK(count_of(methods, "rows plain64") == 1);
  CHECK(count_of(methods, "attention direct16") == 1);
}

}  // namespace tandem::test
