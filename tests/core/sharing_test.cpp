// Layers that devices share: their parts, their notation, and the planner's choice of them.

#include "backends/registry.hpp"
#include "base/cores.hpp"
#include "core/simulated.hpp"
#include "placement/placer.hpp"
#include "placement/share_search.hpp"
#include "placement/shared_layers.hpp"
#include "runtime/internals.hpp"
#include "sharing/notation.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

Network chain_of_windows(int layers) {
  GraphMaker g;
  graph::ValueId x = g.input({1, 4, 24, 5});
  for (int i = 0; i < layers; ++i)
    x = g.op("Relu", {g.conv(x, 8, 3, 3, {{"pads", graph::Ints{1, 1, 1, 1}}})});
  return g.finish({x});
}

Config shared_between(const std::string& by, const std::string& a, const std::string& b,
                      const std::string& tail = "") {
  return simulated({a, b}, {{"*", by + "(" + a + " 2 + " + b + " 1)" + tail}});
}

placement::Placement arranged(const Network& network, const Config& config) {
  backends::Registry registry(config, std::make_shared<backends::ThreadPool>(1));
  return placement::decide(Internals::graph(network), config, {}, registry).placements[0];
}

TEST_CASE("shared rows meet once for a run that may overlap, and else at each window") {
  const Network network = chain_of_windows(4);
  const auto partitions = [&](const std::string& tail) {
    const Config config = shared_between("rows", kSynchronous, kOwnMemory, tail);
    CHECK(error_against_reference(network, config) < 1e-6);
    return Runtime(config).plan(network).partitions.size();
  };
  // The last one joins the output.
  CHECK(partitions("") == 2 * 4 + 1);
  CHECK(partitions(" overlap 2") == 2 * 2 + 1);
  CHECK(partitions(" overlap 6") == 2 + 1);
}

TEST_CASE("a device with its own memory exchanges only the borders of shared rows") {
  const Plan plan =
      Runtime(shared_between("rows", kSynchronous, kOwnMemory)).plan(chain_of_windows(3));
  constexpr std::size_t kRowBytes = sizeof(float) * 8 * 5;
  CHECK(std::ranges::count(plan.transfers, kRowBytes, &Plan::Transfer::bytes) == 4);
  CHECK(plan.transfers.size() == 6);
  REQUIRE(plan.layers.size() == 6);
  CHECK(plan.layers[0].device == kSynchronous);
  CHECK(plan.partitions[plan.layers[0].partition].device == kSynchronous);
  CHECK(plan.layers[0].sharing.shares.at(1) == Plan::Share{kOwnMemory, 1.0 / 3});
}

TEST_CASE("shared channels give each device only its weights, and are joined in place") {
  GraphMaker g;
  graph::ValueId x = g.input({1, 12});
  for (int i = 0; i < 3; ++i) x = g.op("Tanh", {g.op("MatMul", {x, g.random_constant({12, 12})})});
  const Network network = g.finish({x});
  const Config config = shared_between("channels", "cpu", kSynchronous);
  CHECK(error_against_reference(network, config) < 1e-5);

  const placement::Placement placement = arranged(network, config);
  int joins_run = 0;
  for (const partition::Partition& partition : placement.schedule.partitions) {
    for (const graph::NodeId id : partition.nodes) {
      const graph::Node& node = placement.parts->nodes[id];
      joins_run += node.is("Concat") ? 1 : 0;
      if (!node.is("MatMul")) continue;
      CHECK(placement.parts->values[node.inputs[1]].shape ==
            Shape{12, partition.device->name() == kSynchronous ? 4 : 8});
    }
  }
  CHECK(joins_run == 1);
}

TEST_CASE("attention is shared by groups of heads or by queries, without a meeting of its own") {
  GraphMaker g;
  const graph::ValueId x = g.input({1, 7, 10});
  const auto heads = [&](std::int64_t count) {
    const graph::ValueId y = g.op("MatMul", {x, g.random_constant({10, count * 4})});
    return g.op("Transpose", {g.op("Reshape", {y}, {{"shape", graph::Ints{1, 7, count, 4}}})},
                {{"perm", graph::Ints{0, 2, 1, 3}}});
  };
  const Network network =
      g.finish({g.op("Attention", {heads(6), heads(3), heads(3)}, {{"scale", 0.5F}})});
  for (const auto& [by, partitions] : {std::pair("channels", 3U), std::pair("rows", 5U)}) {
    const Config config = shared_between(by, kSynchronous, kShared);
    CHECK(error_against_reference(network, config) < 1e-5);
    CHECK(arranged(network, config).schedule.partitions.size() == partitions);
  }
}

TEST_CASE("shared 8-bit layers give the same bits") {
  GraphMaker g;
  const auto to = static_cast<std::int64_t>(DataType::kInt8);
  const auto requantised = [&](graph::Attributes attributes) {
    attributes.insert({{"w_zero", graph::Ints{0, 1, 2, 3, 4, 5}},
                       {"multiplier", std::vector{1e-3F, 2e-3F, 3e-3F, 1e-3F, 4e-3F, 2e-3F}},
                       {"x_zero", 3},
                       {"min", -128},
                       {"max", 127},
                       {"to", to}});
    return attributes;
  };
  const auto weights = [&](const Shape& shape) {
    return g.constant(random_tensor(shape, 1, -90, 90).converted(DataType::kInt8));
  };
  graph::ValueId x = g.op("Quantize", {g.input({2, 3, 9, 5})},
                          {{"scale", std::vector{0.01F}}, {"zero", graph::Ints{3}}, {"to", to}});
  x = g.op("QConv", {x, weights({6, 1, 3, 3})},
           requantised({{"group", 3}, {"pads", graph::Ints{1, 1, 1, 1}}}));
  x = g.op("QMatMul", {x, weights({5, 6})}, requantised({}));
  const Network network =
      g.finish({g.op("Dequantize", {x}, {{"scale", std::vector{1.F}}, {"zero", graph::Ints{0}}})});
  for (const char* by : {"rows", "channels", "batch"})
    CHECK(error_against_reference(network, shared_between(by, "cpu", kOwnMemory)) == 0);
}

TEST_CASE("a saved plan keeps its shares") {
  const Network network = chain_of_windows(2);
  const TemporaryFolder folder;
  Config config = shared_between("rows", "cpu", kShared, " overlap 2");
  const Plan pinned = Runtime(config).plan(network);
  pinned.save(folder / "plan.toml");
  CHECK(read_text(folder / "plan.toml").starts_with("version = 2"));

  config.pins.clear();
  config.plan_file = folder / "plan.toml";
  const Plan followed = Runtime(config).plan(network);
  CHECK(followed.partitions.size() == pinned.partitions.size());
  CHECK(sharing::placement_text("", followed.layers[0].sharing) ==
        sharing::placement_text("", pinned.layers[0].sharing));
  CHECK(error_against_reference(network, config) < 1e-5);
}

TEST_CASE("wrong shares are refused with the reason") {
  const Network network = chain_of_windows(1);
  const std::map<std::string, std::string> reasons{
      {"columns(sim:0 1 + sim:1 1)", "not by 'columns'"},
      {"rows(sim:0 1 + sim:1 1", "not closed"},
      {"rows(sim:0 1 + sim:1)", "a device and its share"},
      {"rows(sim:0 1 + sim:1 nan)", "must be a number"},
      {"rows(sim:0 0 + sim:1 0)", "all the shares are 0"},
      {"rows(sim:0 1 + sim 1)", "two shares"},
      {"rows(sim:0 1 + sim:1 1) overlap -1", "expected 'overlap'"},
      {"rows(sim:0 1 + sim:2 1)", "not among those listed"},
      {"rows(cpu 2 + sim:0 1)", "sim:0 refuses layer 'Relu_1'"}};
  for (const auto& [text, reason] : reasons) {
    const Config config =
        simulated({"cpu", kSynchronous, kQueued}, {{"*", text}}, {{"refuse", "Relu"}});
    CHECK_THROWS_WITH(Runtime(config).load(network), contains(reason));
  }
}

TEST_CASE("a device that cannot cut or join parts leaves that to another") {
  const Network network = chain_of_windows(2);
  Config config = shared_between("rows", "cpu", kOwnMemory);
  config.plugins["sim"].options["refuse"] = "Slice Concat";
  CHECK(error_against_reference(network, config) < 1e-5);
  CHECK_FALSE(Runtime(config).plan(network).layers[0].warnings.empty());
}

TEST_CASE("the search gives shares by speed, and times nothing where they cannot pay") {
  const Network network = chain_of_windows(4);
  const graph::Graph& graph = Internals::graph(network);
  const Config config = simulated({kSynchronous, kQueued});
  backends::Registry registry(config, std::make_shared<backends::ThreadPool>(1));
  int timings = 0;
  // Each part takes its portion of the layer's time, which is `slowness` times longer on the
  // second.
  const auto search = [&](double slowness, double handover_ns) {
    constexpr double kLayerNs = 1e6;
    const std::size_t layers = graph.nodes.size();
    const placement::ShareTrials trials{
        [&](const placement::DeviceNames& names) {
          placement::Preference preference;
          preference.set_placement(names, registry);
          return placement::arrange(graph, placement::place(graph, config, registry, preference),
                                    config, registry);
        },
        [&](placement::Placement& placement) {
          ++timings;
          placement::ShareTrials::Timing timing;
          for (const partition::Partition& part : placement.schedule.partitions) {
            const double time = kLayerNs * (part.device->name() == kQueued ? slowness : 1);
            for (const graph::NodeId id : part.nodes)
              timing.steps[part.device].push_back(
                  {{id}, "", time * placement.schedule.origin_of(id).portion});
          }
          return timing;
        }};
    return placement::search_shares(
        graph,
        {{kSynchronous, {0}, std::vector(layers, kLayerNs)},
         {kQueued, {1, true, handover_ns}, std::vector(layers, kLayerNs * slowness)}},
        placement::place(graph, config, registry), kLayerNs * static_cast<double>(layers), trials);
  };
  CHECK(search(12, 0).empty());
  CHECK(search(1, 1e7).empty());
  CHECK(timings == 0);
  const auto found = search(3, 0);
  REQUIRE(!found.empty());
  CHECK(found[0].placement.choices[0].sharing.shares ==
        std::vector<Plan::Share>{{kSynchronous, 0.75}, {kQueued, 0.25}});
  // A small difference may be noise, so even shares compete with balanced ones.
  const auto close = search(1.5, 0);
  REQUIRE(close.size() > 1);
  CHECK(close.front().placement.choices[0].sharing.shares[0].fraction == 0.5);
  CHECK(std::abs(close.back().placement.choices[0].sharing.shares[0].fraction - 0.6) < 0.03);
}

TEST_CASE("a plan for a chain on two core groups is right, and a group has options of its own",
          "[large]") {
  const Cores cores = allowed_cores();
  SKIP_UNLESS(backends::usable_cores() >= 2, "it needs two cores");
  GraphMaker g;
  graph::ValueId x = g.input({1, 64, 64, 64});
  for (int i = 0; i < 3; ++i) x = g.conv(x, 64, 3, 3);
  const Network network = g.finish({x});
  Config config = on_devices({"a", "b"});
  config.core_groups = {{"a", {cores[0]}}, {"b", {cores[1]}}};
  config.goal = Goal::kLatency;
  config.cache_folder = "";
  CHECK(error_against_reference(network, config) < 1e-4);
  config.plugins["b"].options["isa"] = "none such";
  CHECK_THROWS_WITH(Runtime(config), contains("core group 'b'"));
}

}  // namespace
}  // namespace tandem::test
