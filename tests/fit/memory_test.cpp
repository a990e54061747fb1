// Models that do not fit in a device's memory.

#include <cmath>
#include <future>
#include <tandem/npy.hpp>

#include "fit/metered.hpp"
#include "placement/memory_search.hpp"
#include "runtime/state.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Names = std::vector<std::string>;

/// For so many layers' weights, and a few tensors.
constexpr std::uint64_t room_for(std::uint64_t layers) { return layers * kLayerBytes + 2048; }

bool is_right(const Model& model, const Network& network) {
  const auto inputs = random_inputs(network);
  const auto expected = run(network, on_devices({"reference"}), inputs);
  return relative_error(model.run(inputs)[0], expected[0]) < 1e-3;
}

TEST_CASE("a limited device keeps the layers that gain most for their bytes") {
  Metered m;
  meters().counts_memory = GENERATE(true, false);
  m.config.goal = GENERATE(Goal::kLatency, Goal::kListed);
  m.config.memory[kFast] = room_for(3);
  const Network network = products({"plain", "suited", "plain", "plain", "suited", "suited"});
  const Runtime runtime(m.config);
  const Names suited{"suited1", "suited4", "suited5"};
  CHECK(layers_on(runtime.plan(network), kFast) == suited);
  const Model model = runtime.load(network);
  CHECK(layers_on(model.plan(), kFast) == suited);
  CHECK(model.plan().layers[0].offers[0].refusal == "its memory is full");
  CHECK(is_right(model, network));
  CHECK(m.fast.most_bytes <= room_for(3));
}

TEST_CASE("the search for a device's layers finds the best of all choices") {
  using placement::Tenant;
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    constexpr std::size_t kCount = 8;
    const std::vector<float> numbers = floats(random_tensor({3 * kCount + 1}, seed, 1, 9));
    std::vector<Tenant> tenants(kCount + 1, {.may_stay = false, .boundary_time = numbers.back()});
    for (std::size_t i = 0; i < kCount; ++i) {
      tenants[i] = {.gain = 2 * numbers[3 * i],
                    .weight_bytes = std::floor(numbers[3 * i + 1]),
                    .boundary_time = numbers[3 * i + 2]};
    }
    const auto gain_of = [&](const auto& stays) {
      double gain = 0;
      double bytes = 0;
      for (std::size_t i = 0; i <= kCount; ++i) {
        if (stays(i) != (i != 0 && stays(i - 1))) gain -= tenants[i].boundary_time;
        gain += stays(i) ? tenants[i].gain : 0;
        bytes += stays(i) ? tenants[i].weight_bytes : 0;
      }
      return bytes <= 18 ? gain : -1;
    };
    double best = 0;
    for (unsigned mask = 0; mask < 1U << kCount; ++mask)
      best = std::max(best, gain_of([&](std::size_t i) { return (mask >> i & 1) != 0; }));
    const std::vector<bool> found = placement::search_tenants(tenants, 18);
    CHECK(gain_of([&](std::size_t i) -> bool { return found.at(i); }) == Approx(best));
  }
}

TEST_CASE("a device that runs out of memory at loading gets fewer layers") {
  Metered m;
  meters().counts_memory = GENERATE(true, false);
  meters().packing = GENERATE(1, 2);
  m.config.goal = GENERATE(Goal::kLatency, Goal::kThroughput, Goal::kListed);
  m.fast.capacity = room_for(6);
  const Network network = products(12);
  const Model model = Runtime(m.config).load(network);
  CHECK(m.fast.most_bytes >= 2 * kLayerBytes);
  // Threads that share one simulated clock may make any candidate win.
  if (m.config.goal != Goal::kThroughput) CHECK(m.fast.bytes >= 2 * kLayerBytes);
  CHECK(model.fallbacks().empty());
  CHECK(is_right(model, network));
}

TEST_CASE("models of one runtime share a limit, and give it back") {
  Metered m;
  meters().counts_memory = GENERATE(true, false);
  m.config.memory[kFast] = room_for(6);
  const Runtime runtime(m.config);
  std::optional<Model> first = runtime.load(products(4));
  CHECK(layers_on(first->plan(), kFast).size() == 4);
  CHECK(layers_on(runtime.load(products(4)).plan(), kFast).size() == 2);
  first.reset();
  CHECK(layers_on(runtime.load(products(4)).plan(), kFast).size() == 4);
  CHECK(m.fast.most_bytes <= room_for(6));
}

TEST_CASE("a saved plan gives way to a limit, and a pin does not") {
  Metered m;
  meters().counts_memory = GENERATE(true, false);
  const Network network = products(4);
  const TemporaryFolder folder;
  Runtime(m.config).plan(network).save(folder.path() / "plan.toml");
  m.config.memory[kFast] = room_for(2);

  Config saved = m.config;
  saved.plan_file = folder.path() / "plan.toml";
  CHECK(layers_on(Runtime(saved).load(network).plan(), kFast).size() == 2);

  m.config.pins = {{"plain[03]", kFast}};
  CHECK(layers_on(Runtime(m.config).load(network).plan(), kFast) == Names{"plain0", "plain3"});
  m.config.pins = {{"plain[013]", kFast}};
  CHECK_THROWS_WITH(Runtime(m.config).load(network), contains(kFast));
  m.config.pins.clear();
  m.config.devices = {kFast};
  CHECK_THROWS_WITH(Runtime(m.config).load(network), contains(kFast));
}

TEST_CASE("running out of memory in a request loses none, and the layers that fit return") {
  Metered m;
  m.config.adapt = GENERATE(true, false);
  const Network network = products(8, 4);
  const Model model = Runtime(m.config).load(network);
  const Plan& first_plan = model.plan();
  const auto inputs = random_inputs(network);
  const std::vector<float> expected = floats(model.run(inputs)[0]);
  // Another program has taken the rest, so a second request at once finds no room.
  m.fast.capacity = m.fast.bytes.load();
  const auto serve = [&] {
    bool is_same = true;
    while (m.slow.operations == 0) is_same &= floats(model.run(inputs)[0]) == expected;
    return is_same;
  };
  m.slow.operations = 0;
  auto other = std::async(std::launch::async, serve);
  CHECK(serve());
  CHECK(other.get());

  after_requests(model, inputs, 2);
  const std::size_t kept = layers_on(model.plan(), kFast).size();
  CHECK((kept >= 4 && kept < 8));
  CHECK(layers_on(first_plan, kFast).size() == 8);
  CHECK(floats(model.run(inputs)[0]) == expected);
}

TEST_CASE("the GPU plugins keep a limit, also from a process of their own", "[large]") {
  SKIP_UNLESS(emulator().empty(), "an emulator starts no child process");
  const std::string plugin = GENERATE("opencl", "vulkan");
  if (!is_built(plugin)) return;
  GraphMaker g;
  graph::ValueId x = g.input({1, 256});
  for (int i = 0; i < 8; ++i) x = g.op("MatMul", {x, g.random_constant({256, 256}, -0.1F, 0.1F)});
  const Network network = g.finish({x});
  Config config = on_devices({plugin, "cpu"});
  config.limit_memory(plugin, "1M");
  config.plugins[plugin].isolate = GENERATE(false, true);
  const Model model = Runtime(config).load(network);
  const std::size_t kept = layers_on(model.plan(), plugin + ":0").size();
  CHECK((kept >= 2 && kept <= 3));
  CHECK(is_right(model, network));
  const auto left = Internals::state(model).runtime->registry.find(plugin)->limit_memory();
  CHECK(left.value() <= (4 - kept) << 18);
}

TEST_CASE("the settings for fitting are read from a config file") {
  const TemporaryFolder folder;
  save_npy(folder.path() / "a.npy", float_tensor({2}, {1, 2}));
  const auto load = [&](const std::string& text) {
    return Config::load(folder.write("config.toml", "version = 1\n" + text));
  };
  const Config config = load(
      "adapt = false\nmax_error = 1e-2\nsamples = ['a.npy', ['a.npy', 'a.npy']]\n"
      "[memory]\nopencl = '1.5G'\n'vulkan:1' = 4096");
  CHECK(config.memory == decltype(config.memory){{"opencl", 3U << 29}, {"vulkan:1", 4096}});
  CHECK_FALSE(config.adapt);
  CHECK(config.max_error == 1e-2);
  REQUIRE(config.samples.size() == 2);
  CHECK(floats(config.samples[1].at(1)) == std::vector<float>{1, 2});
  for (const std::string size : {"'12Q'", "''", "'M'", "-1", "'1e30'", "'99999999999999G'"})
    CHECK_THROWS_WITH(load("memory.cpu = " + size), contains("config.toml") && contains("512M"));
  CHECK_THROWS_WITH(Runtime(load("memory.absent = '1M'")), contains("absent"));
}

}  // namespace
}  // namespace tandem::test
