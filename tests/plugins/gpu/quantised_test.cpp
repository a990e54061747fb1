// Seeded random 8-bit graphs, which every kernel must compute bit for bit as the reference does.
#include <algorithm>
#include <cmath>
#include <random>

#include "base/elements.hpp"
#include "gpu/tiles.hpp"
#include "helpers.hpp"

namespace tandem::test {
namespace {

class RandomByteGraph {
 public:
  explicit RandomByteGraph(std::uint32_t seed) : engine_(seed) {
    const Shape shape{between(1, 2), one_of({3, 3, 16, 21}), between(7, 12), between(7, 12)};
    graph::Attributes scale{{"scale", std::vector{0.01F}}, {"zero", Ints{40}}, {"to", type()}};
    graph::ValueId x = conv(g_.op("Quantize", {g_.input(shape)}, scale), 24, 3, 1, 2);
    std::vector<graph::ValueId> outputs(6);
    for (graph::ValueId& output : outputs) output = x = add_layer(x);
    x = swish(conv(x, 12, 1));
    const graph::ValueId rows = g_.op("Reshape", {x}, {{"shape", Ints{-1, g_.shape(x)[3]}}});
    const graph::ValueId scores = product("QMatMul", rows, {g_.shape(x)[3], 10}, 10, {});
    network.emplace(g_.finish({outputs[2], x, pair("QAdd", scores, bytes({g_.shape(scores)}))}));
  }

  /// One convolution with so many groups of 24 channels.
  RandomByteGraph(std::uint32_t seed, std::int64_t groups) : engine_(seed) {
    graph::Attributes scale{{"scale", std::vector{0.01F}}, {"zero", Ints{40}}, {"to", type()}};
    const graph::ValueId x = g_.op("Quantize", {g_.input({1, 24 * groups, 5, 6})}, scale);
    network.emplace(g_.finish({conv(x, 24 * groups, 3, groups)}));
  }

  std::optional<Network> network;

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  std::int64_t one_of(const Ints& choices) { return choices[engine_() % choices.size()]; }
  std::int64_t type() {
    return static_cast<std::int64_t>(between(0, 1) == 0 ? DataType::kInt8 : DataType::kUint8);
  }
  bool is_signed(graph::ValueId x) const { return g_.graph.values[x].type == DataType::kInt8; }
  std::int64_t zero_of(graph::ValueId x) { return between(-9, 9) + (is_signed(x) ? 0 : 128); }

  graph::ValueId bytes(const Shape& shape) {
    return g_.constant(random_tensor(shape, engine_(), -128, 127).converted(DataType::kInt8));
  }

  graph::Attributes requantising(const std::vector<float>& multipliers,
                                 graph::Attributes attributes) {
    const std::int64_t to = type();
    const std::int64_t lowest = to == static_cast<std::int64_t>(DataType::kInt8) ? -128 : 0;
    attributes.insert({{"to", to},
                       {"multiplier", multipliers},
                       {"y_zero", lowest + between(120, 136)},
                       {"min", lowest + one_of({0, 90})},
                       {"max", lowest + 255}});
    return attributes;
  }

  graph::ValueId product(const std::string& op, graph::ValueId x, const Shape& shape,
                         std::int64_t channels, graph::Attributes attributes) {
    const graph::ValueId weights = bytes(shape);
    const double terms = static_cast<double>(element_count(shape)) / static_cast<double>(channels);
    // The last zero point is one that the tiled kernels do not take.
    const std::int64_t weight_zero = one_of({0, 0, 0, 0, 11, 11, -128});
    Ints zeros(channels);
    std::vector<float> multipliers(channels);
    for (std::int64_t i = 0; i < channels; ++i) {
      zeros[i] = i % 3 == 0 ? weight_zero : 0;
      multipliers[i] =
          static_cast<float>(1e-3 * static_cast<double>(10 + i % 7) / std::sqrt(terms));
    }
    const Tensor bias = random_tensor({channels}, engine_(), -3e3, 3e3).converted(DataType::kInt32);
    attributes.insert({{"x_zero", zero_of(x)}, {"w_zero", zeros}});
    return g_.op(op, {x, weights, g_.constant(bias)}, requantising(multipliers, attributes));
  }

  graph::ValueId conv(graph::ValueId x, std::int64_t channels, std::int64_t side,
                      std::int64_t groups = 1, std::int64_t stride = 1) {
    return product(
        "QConv", x, {channels, g_.shape(x)[1] / groups, side, side}, channels,
        {{"group", groups}, {"pads", Ints(4, side / 2)}, {"strides", Ints{stride, stride}}});
  }

  graph::ValueId pair(const std::string& op, graph::ValueId a, graph::ValueId b) {
    graph::Attributes attributes{{"a_zero", zero_of(a)}, {"b_zero", zero_of(b)}};
    if (op == "QAdd") attributes.insert({{"a_factor", 32767}, {"b_factor", 20011}});
    return g_.op(op, {a, b}, requantising({op == "QAdd" ? 2.5e-5F : 1.5e-2F}, attributes));
  }

  graph::ValueId look_up(graph::ValueId x) {
    Ints table;
    for (int i = 0; i < 256; ++i) table.push_back((i * 167 + 13) % 256 - 128);
    return g_.op("Lookup", {x},
                 {{"table", table}, {"to", static_cast<std::int64_t>(DataType::kInt8)}});
  }

  graph::ValueId swish(graph::ValueId x) {
    const graph::ValueId gate = look_up(x);
    return between(0, 1) == 0 ? pair("QMul", x, gate) : pair("QMul", gate, x);
  }

  graph::ValueId add_layer(graph::ValueId x) {
    const std::int64_t channels = g_.shape(x)[1];
    graph::Attributes window{{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}};
    switch (between(0, 10)) {
      case 0: return g_.op("MaxPool", {x}, window);
      case 1:
        window.insert({{"x_zero", zero_of(x)}, {"count_include_pad", between(0, 1)}});
        return pair("QMul", x, g_.op("QAveragePool", {x}, requantising({2}, window)));
      case 2: return conv(x, channels, one_of({3, 5, 7}), channels);
      case 3: return pair("QAdd", x, conv(x, channels, 3, channels));
      case 4: return pair("QAdd", conv(conv(x, 40, 1), channels, 3), x);
      case 5: return pair("QAdd", x, conv(x, channels, 1, channels % 2 == 0 ? 2 : 1));
      case 6: return look_up(pair("QAdd", x, conv(x, channels, 1)));
      case 7: return swish(conv(x, channels, 3, one_of({1, channels})));
      case 8:
        return conv(conv(x, 48, 1), 48, 3,
                    one_of({2, 6, 12}));  // Joined, or starting inside a chunk.
      default: return conv(x, one_of({7, 16, 36, 70}), one_of({1, 3}));
    }
  }

  std::mt19937 engine_;
  GraphMaker g_;
};

/// Returns the methods of all their launches.
Methods check_byte_graphs(const Config& config, std::uint32_t first_seed, std::uint32_t count) {
  Methods all;
  for (std::uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    CAPTURE(seed);
    const Network network = *RandomByteGraph(seed).network;
    const std::vector<Tensor> inputs = random_inputs(network);
    const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
    const std::vector<Tensor> actual = run(network, config, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const std::vector<float> values = floats(expected[i]);
      REQUIRE(std::ranges::min(values) < std::ranges::max(values));
      REQUIRE(floats(actual[i]) == values);
    }
    std::ranges::copy(checked_launches(network, config), std::back_inserter(all));
  }
  return all;
}

}  // namespace

TEST_CASE("random 8-bit graphs give the reference's bits", "[large]") {
  const Methods methods = check_byte_graphs(on_gpu(), 0, 8);
  for (const char* kernel : {"8-bit map", "8-bit plain"}) CHECK(count_of(methods, kernel) > 0);
  CHECK(count_of(methods, "8-bit product") + count_of(methods, "levels chained") > 0);
}

TEST_CASE("8-bit groups that start inside a chunk are read in place", "[large]") {
  const Network network = *RandomByteGraph(1, 3).network;
  const Methods methods = checked_launches(network, on_gpu({{"chain", "false"}}));
  // The input's Quantize, and the copy to the output.
  CHECK(count_of(methods, "8-bit map") == 2);
}

TEST_CASE("8-bit layers run as a chain", "[large][coherent]") {
  SKIP_UNLESS(has_coherent_groups(), "work-groups of the device cannot read each other's results");
  const Config config =
      on_gpu({{"test_tile", "staged32x32x16w64"}, {"chain", "true"}, {matrix_option(), "false"}});
  const bool chains = !device_is("NVIDIA") || gpu_plugin() == "vulkan";
  CHECK((count_of(check_byte_graphs(config, 20, 1), "levels chained") > 0) == chains);
}

TEST_CASE("an Adreno's dot products and images give the reference's bits", "[large][boards]") {
  const Config config = on_gpu({{"imitate", "adreno"}, {"tuner", "off"}});
  CHECK(count_of(check_byte_graphs(config, 102, 2), "product direct") > 0);
}

TEST_CASE("every tile gives the reference's bits for 8-bit graphs", "[full]") {
  const auto& catalogue = gpu_plugin() == "opencl" ? gpu::kOpenClCatalogue : gpu::kVulkanCatalogue;
  std::uint32_t seed = 100;
  for (const gpu::Tile& tile : catalogue.tiles) {
    const bool is_matrix = tile.engine == gpu::Engine::kMatrix;
    if ((is_matrix && !device_is("NVIDIA")) || !suits_any_product(tile)) continue;
    INFO(tile.name());
    const Config config =
        on_gpu({{"test_tile", tile.name()}, {matrix_option(), is_matrix ? "true" : "false"}});
    CHECK(count_of(check_byte_graphs(config, seed += 2, 2), tile.name()) > 0);
  }
}

}  // namespace tandem::test
