// Seeded random graphs, placed at random, against the reference.

#include "core/random_graph.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "backends/thread_pool.hpp"
#include "core/simulated.hpp"
#include "graph/replay.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

void check_random_graphs(Config config, std::uint32_t first_seed, std::uint32_t count,
                         Layers layers = Layers::kWhole) {
  for (std::uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    RandomGraph random(seed, config);
    const Network& network = *random.network;
    config.pins = random.random_pins(config.devices, layers);
    const Model oracle = Runtime(on_devices({"reference"})).load(network);
    for (const unsigned threads : {1, 0}) {
      CAPTURE(seed, threads);
      config.threads = threads;
      const Model model = Runtime(config).load(network);
      // The second run would show what the first left behind.
      for (const std::uint32_t round : {1, 2}) {
        const auto inputs = random_inputs(network, round);
        const auto expected = oracle.run(inputs);
        const auto actual = model.run(inputs);
        for (std::size_t i = 0; i < expected.size(); ++i) {
          REQUIRE(relative_error(actual[i], expected[i]) < 1e-4);
        }
      }
    }
  }
}

/// Each graph is loaded once, with its batch, height and width open, and compared at several sizes
/// with the reference on a graph that was built for just those.
void check_open_random_graphs(Config config, std::uint32_t first_seed, std::uint32_t count,
                              Layers layers = Layers::kWhole) {
  std::uint32_t compared = 0;
  for (std::uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    RandomGraph random(seed, config, false);
    const Shape first = random.network->inputs()[0].shape;
    graph::Source source = graph::replayed(Internals::graph(*random.network),
                                           {{graph::kOpen, first[1], graph::kOpen, graph::kOpen}});
    source.input_dimensions[source.inputs[0].name] = {"batch", "", "", ""};
    config.dimensions = {{"batch", {1, 3}}};
    config.pins = random.random_pins(config.devices, layers);
    // The open graph may keep a layer that the fixed one folds away.
    config.pins.insert(config.pins.begin(), {"*", config.devices[0]});
    const Model model =
        Runtime(config).load(Internals::network(source, {{source.inputs[0].name, first}}));
    for (const Shape& shape : {Shape{3, first[1], first[2], first[3]},
                               {1, first[1], first[2] + 9, first[3]},
                               {1, first[1], 1, 2},
                               {2, first[1], first[2] + 1, first[3] + 5},
                               first}) {
      CAPTURE(seed, shape);
      const std::vector inputs{random_tensor(shape, seed)};
      std::optional<Network> fixed;
      try {
        fixed = Internals::network(source.build({{shape}}));
      } catch (const Error&) {
        CHECK_THROWS_AS(model.run(inputs), Error);
        continue;
      }
      const auto expected = run(*fixed, on_devices({"reference"}), inputs);
      const auto actual = model.run(inputs);
      for (std::size_t i = 0; i < expected.size(); ++i)
        REQUIRE(relative_error(actual[i], expected[i]) < 1e-4);
      ++compared;
    }
  }
  CHECK(compared >= 3 * count);
}

TEST_CASE("random graphs match the reference at several shapes") {
  check_open_random_graphs(on_devices({"cpu"}), 600, 3);
  check_open_random_graphs(simulated({"cpu", kOwnMemory, kShared}), 700, 3);
}

TEST_CASE("random graphs over all built devices match it at several shapes", "[large]") {
  check_open_random_graphs(on_devices({"cpu"}), 800, 40);
  check_open_random_graphs(on_devices(built_devices()), 900, 6);
}

TEST_CASE("many more random graphs match it at several shapes", "[full]") {
  check_open_random_graphs(on_devices({"cpu"}), 6000, 400);
  check_open_random_graphs(simulated({"cpu", kOwnMemory, kShared, kOtherShared}), 7000, 100);
  for (const char* plugin : {"opencl", "vulkan"}) {
    if (is_built(plugin)) check_open_random_graphs(on_devices({plugin}), 8000, 25);
  }
}

TEST_CASE("random graphs over simulated devices of every kind match the reference") {
  check_random_graphs(simulated({"cpu", kOwnMemory, kShared}), 0, 12);
  check_random_graphs(simulated({kQueued, kOwnMemory, kOtherOwnMemory, kShared, kOtherShared}), 100,
                      12);
  check_random_graphs(simulated({"cpu", kShared, "reference"}, {}, {{"imports", "false"}}), 200, 6);
}

TEST_CASE("random graphs with shared layers match the reference") {
  check_random_graphs(simulated({"cpu", kSynchronous}), 10'000, 8, Layers::kInShares);
  check_random_graphs(simulated({"cpu", kOwnMemory, kShared}), 10'100, 4, Layers::kInShares);
  check_open_random_graphs(simulated({"cpu", kSynchronous}), 10'200, 2, Layers::kInShares);
}

TEST_CASE("more random graphs with shared layers match it, at several shapes too", "[large]") {
  for (const Config& config :
       {simulated({"cpu", kSynchronous}), simulated({"cpu", kQueued, kOwnMemory, kShared})}) {
    check_random_graphs(config, 11'000, 40, Layers::kInShares);
    check_open_random_graphs(config, 12'000, 15, Layers::kInShares);
  }
}

TEST_CASE("random graphs shared by two core groups match it at several shapes", "[large]") {
  SKIP_UNLESS(backends::usable_cores() >= 2, "it needs two cores");
  const Cores cores = allowed_cores();
  Config config = on_devices({"a", "b"});
  config.core_groups = {{"a", {cores[0]}}, {"b", {cores[1]}}};
  check_open_random_graphs(config, 12'100, 12, Layers::kInShares);
}

TEST_CASE("many more random graphs with shared layers match it", "[full]") {
  for (const Config& config :
       {simulated({"cpu", kSynchronous}), simulated({"cpu", kQueued, kOwnMemory, kShared})}) {
    check_random_graphs(config, 13'000, 200, Layers::kInShares);
    check_open_random_graphs(config, 14'000, 80, Layers::kInShares);
  }
}

TEST_CASE("random graphs shared between all built devices match the reference", "[full]") {
  check_random_graphs(on_devices(built_devices()), 15'000, 8, Layers::kInShares);
}

TEST_CASE("random graphs wholly on the CPU match the reference") {
  check_random_graphs(on_devices({"cpu"}), 300, 30);
}

TEST_CASE("random graphs over all built devices match the reference", "[large]") {
  check_random_graphs(on_devices(built_devices()), 400, 25);
}

TEST_CASE("many more random graphs match the reference", "[full]") {
  check_random_graphs(on_devices(built_devices()), 1000, 100);
  for (const char* plugin : {"opencl", "vulkan"}) {
    if (is_built(plugin)) check_random_graphs(on_devices({plugin}), 2000, 50);
  }
  check_random_graphs(on_devices({"cpu"}), 3000, 1000);
  check_random_graphs(simulated({"cpu", kOwnMemory, kShared, kOtherShared}), 5000, 300);
}

}  // namespace
}  // namespace tandem::test
