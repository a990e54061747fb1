// Big and little cores, in made-up trees of /sys/devices/system/cpu.

#include "base/core_kinds.hpp"

#include <cstdlib>
#include <numeric>

#include "backends/thread_pool.hpp"
#include "simd/runtime/little_cores.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

struct Cluster {
  unsigned cores;
  int capacity;
  int megahertz;
  int l2_kibibytes;
  bool shares_l2 = false;
};

using Chip = std::vector<Cluster>;
const Chip kRk3588{{4, 414, 1800, 128}, {2, 1024, 2352, 512}, {2, 1002, 2304, 512}};
const Chip kPi4{{4, 1024, 1800, 1024, true}};
const Chip kPhone{{4, 325, 1804, 128}, {3, 828, 2419, 512}, {1, 1024, 2841, 1024}};

/// A figure of 0 leaves its file out. Gives all the cores.
Cores write_tree(const TemporaryFolder& tree, const Chip& chip) {
  Cores all;
  for (const Cluster& cluster : chip) {
    Cores own(cluster.cores);
    std::iota(own.begin(), own.end(), all.size());
    for (const unsigned core : own) {
      const auto write = [&](const std::string& file, const std::string& text) {
        if (text != "0") tree.write("cpu" + std::to_string(core) + "/" + file, text + "\n");
      };
      write("cpu_capacity", std::to_string(cluster.capacity));
      write("cpufreq/cpuinfo_max_freq", std::to_string(1000 * cluster.megahertz));
      write("cache/index2/level", "2");
      write("cache/index2/size", std::to_string(cluster.l2_kibibytes) + "K");
      write("cache/index2/shared_cpu_list", cores_text(cluster.shares_l2 ? own : Cores{core}));
      all.push_back(core);
    }
  }
  tree.write("present", cores_text(all) + "\n");
  return all;
}

std::string kinds_of(const Chip& chip, const Cores& allowed = {}) {
  const TemporaryFolder tree;
  const Cores all = write_tree(tree, chip);
  const CoreKinds kinds = core_kinds(allowed.empty() ? all : allowed, tree.path());
  return cores_text(kinds.big) + " | " + cores_text(kinds.little);
}

TEST_CASE("big and little cores are told apart by capacity, frequency or cache") {
  CHECK(kinds_of(kRk3588) == "4-7 | 0-3");
  CHECK(kinds_of(kPi4) == " | ");
  CHECK(kinds_of(kPhone) == "4-7 | 0-3");
  CHECK(kinds_of(kRk3588, {3, 4, 6}) == "4,6 | 3");
  CHECK(kinds_of(kRk3588, {4, 5, 6, 7}) == " | ");
  CHECK(kinds_of({{4, 0, 1800, 0}, {4, 0, 2352, 0}}) == "4-7 | 0-3");
  CHECK(kinds_of({{2, 0, 0, 1280}, {4, 0, 0, 2048, true}}) == "0-1 | 2-5");
  CHECK(kinds_of({{4, 0, 0, 0}}) == " | ");
}

/// When a phase of equal items ends, if each core takes one whenever it is free and `may_take`.
template <class MayTake>
float end_of_phase(const simd::CoreSpeeds& speeds, std::size_t items, const MayTake& may_take) {
  constexpr float kGone = 1e9;
  std::vector<float> free_at(speeds.size());
  float end = 0;
  for (std::size_t untaken = items; untaken > 0;) {
    const auto next = std::ranges::min_element(free_at);
    const float speed = speeds[next - free_at.begin()];
    if (speed < 0.7F && !may_take(speed, untaken)) {
      *next = kGone;
      continue;
    }
    end = std::max(end, *next += 1 / speed);
    --untaken;
  }
  return end;
}

TEST_CASE("a little core never holds up a phase, and helps with a long one") {
  const TemporaryFolder tree;
  write_tree(tree, GENERATE(kRk3588, kPhone));
  const simd::CoreSpeeds speeds = simd::core_speeds_in(tree.path());
  REQUIRE(speeds.size() == 8);
  float greedy_loss = 0;
  for (std::size_t items = 1; items <= 100; ++items) {
    CAPTURE(items);
    const float big_alone = end_of_phase(speeds, items, [](float, std::size_t) { return false; });
    const float together = end_of_phase(speeds, items, [&](float speed, std::size_t untaken) {
      return simd::ends_in_time(speed, 4, untaken, items);
    });
    CHECK(together <= (items < 64 ? 1 : 0.85F) * big_alone);
    const float greedy = end_of_phase(speeds, items, [](float, std::size_t) { return true; });
    greedy_loss = std::max(greedy_loss, greedy / big_alone);
  }
  CHECK(greedy_loss > 2);
}

TEST_CASE("like cores have no speeds to tell apart") {
  const TemporaryFolder tree;
  CHECK(simd::core_speeds_in(tree.path()).empty());
  write_tree(tree, kPi4);
  CHECK(simd::core_speeds_in(tree.path()).empty());
}

/// Makes this machine's cores alike, or those up to its first allowed one little.
class MadeUpMachine {
 public:
  explicit MadeUpMachine(int first_capacity) {
    const Cores cores = allowed_cores();
    write_tree(tree_,
               {{cores[0] + 1, first_capacity, 0, 0}, {cores.back() - cores[0], 1024, 0, 0}});
    setenv("TANDEM_TEST_CPU_FOLDER", tree_.path().c_str(), 1);
  }
  MadeUpMachine(const MadeUpMachine&) = delete;
  MadeUpMachine& operator=(const MadeUpMachine&) = delete;
  ~MadeUpMachine() { unsetenv("TANDEM_TEST_CPU_FOLDER"); }

 private:
  TemporaryFolder tree_;
};

TEST_CASE("big and little are devices on a machine that has both") {
  const std::size_t cores = allowed_cores().size();
  SKIP_UNLESS(cores >= 2 && backends::usable_cores() >= cores, "it needs two cores in full");
  GraphMaker g;
  const Network network = g.finish({g.conv(g.conv(g.input({1, 16, 24, 24}), 32, 3, 3), 8, 1, 1)});
  const MadeUpMachine machine(300);
  for (const char* device : {"big", "little", "cpu"})
    CHECK(error_against_reference(network, on_devices({device})) < 1e-5);

  Config config = on_devices({});
  for (const char* plugin : {"opencl", "vulkan"}) {
    if (is_built(plugin)) config.plugins[plugin].enabled = false;
  }
  const Runtime runtime(config);
  std::vector<std::string> named;
  for (const PluginInfo& plugin : runtime.plugins()) {
    for (const DeviceInfo& device : plugin.devices) {
      if (device.only_when_named && device.name.find(':') == std::string::npos)
        named.push_back(device.name);
    }
  }
  CHECK(named == std::vector<std::string>{"big", "little"});
  CHECK(runtime.plan(network).layers[0].device.ends_with(":0"));
}

TEST_CASE("a machine of like cores has no big ones") {
  const MadeUpMachine machine(1024);
  CHECK_THROWS_WITH(Runtime(on_devices({"big"})), contains("are alike"));
}

}  // namespace
}  // namespace tandem::test
