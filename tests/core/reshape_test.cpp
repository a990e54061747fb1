// One loaded model at many shapes. What a new shape costs is counted in calls of the plugin.

#include <malloc.h>

#include <algorithm>
#include <future>

#include "core/simulated.hpp"
#include "graph/replay.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using Options = std::map<std::string, std::string>;
using Extents = std::pair<std::int64_t, std::int64_t>;

/// Pictures of any height and width. Pinned to a device, Abs, Tanh and Neg read the caller's input
/// and a value of another device's, and write to both.
graph::Source any_picture() {
  GraphMaker g;
  const auto fork = g.conv(g.op("Abs", {g.input({1, 4, 3, 3})}), 4, 1, 1);
  g.graph.add_output("y",
                     g.op("Neg", {g.op("Add", {g.op("Tanh", {fork}), g.op("Sigmoid", {fork})})}));
  graph::Source source = graph::replayed(g.graph, {{1, 4, graph::kOpen, graph::kOpen}});
  source.input_dimensions[source.inputs[0].name] = {"", "", "height", "width"};
  return source;
}

struct OpenModel {
  explicit OpenModel(const std::vector<std::string>& devices, Options options = {}) {
    options["journal"] = folder.write("journal", "");
    config = simulated(devices, {}, options);
    config.cache_folder = "";
    config.dimensions = {{"height", {1, 12}}, {"width", {1, 12}}};  // It is compiled at 4 by 4.
  }

  void pin_to(const std::string& device) {
    config.pins = {{"Abs*", device}, {"Tanh*", device}, {"Neg*", device}};
  }
  Model load() const {
    Model model = Runtime(config).load(Internals::network(source, {}));
    events();
    return model;
  }

  /// The simulated plugin's calls since the last time, as letters.
  std::string events() const {
    std::string letters = read_text(folder / "journal");
    folder.write("journal", "");
    return letters;
  }

  static std::vector<Tensor> picture(Extents size) {
    return {random_tensor({1, 4, size.first, size.second}, 1)};
  }
  Tensor expected(Extents size) const {
    const Network fixed = Internals::network(source.build({{picture(size)[0].shape()}}));
    return run(fixed, on_devices({"reference"}), picture(size))[0];
  }
  bool is_right(const Model& model, Extents size) const {
    return relative_error(model.run(picture(size))[0], expected(size)) < 1e-5;
  }

  TemporaryFolder folder;
  graph::Source source = any_picture();
  Config config;
};

auto times(char event, const std::string& events) { return std::ranges::count(events, event); }

TEST_CASE("a new shape compiles nothing, and memory grows only with the largest") {
  const auto [device, imports] = GENERATE(table<std::string, std::string>({{kSynchronous, "true"},
                                                                           {kQueued, "true"},
                                                                           {kOwnMemory, "true"},
                                                                           {kShared, "true"},
                                                                           {kShared, "false"}}));
  const bool isolates = imports == "true" && emulator().empty() && GENERATE(false, true);
  CAPTURE(device, imports, isolates);
  OpenModel open({"reference", device}, {{"imports", imports}});
  open.config.plugins["sim"].isolate = isolates;
  open.pin_to(device);
  const Model model = open.load();
  const auto partitions =
      std::ranges::count(model.plan().partitions, device, &Plan::Partition::device);

  for (const Extents& size : {Extents{2, 3}, {5, 7}, {1, 1}, {12, 12}})
    CHECK(open.is_right(model, size));
  std::string events = open.events();
  CHECK(times('c', events) + times('o', events) == 0);
  CHECK(times('r', events) == 4 * partitions);

  for (const Extents& size : {Extents{11, 12}, {3, 2}, {3, 2}}) CHECK(open.is_right(model, size));
  events = open.events();
  CHECK(times('a', events) + times('i', events) == 0);
  CHECK(times('r', events) == 2 * partitions);
}

TEST_CASE("only the bytes of a run's own shape are copied") {
  OpenModel open({kOwnMemory});
  const Model model = open.load();
  model.run(OpenModel::picture({9, 9}));
  model.run(OpenModel::picture({1, 2}));
  CHECK(model.bytes_copied() == 2 * 4 * (81 + 2) * sizeof(float));
}

TEST_CASE("a plugin without the extension is compiled for each shape, and the last are kept") {
  OpenModel open({kOwnMemory}, {{"shapes", "false"}});
  const Model model = open.load();
  for (const std::int64_t width : {1, 2, 1, 2}) CHECK(open.is_right(model, {3, width}));
  const std::string events = open.events();
  CHECK(times('c', events) == 2);
  CHECK(times('i', events) == 2);
  for (std::int64_t width = 3; width <= 12; ++width) model.run(OpenModel::picture({3, width}));
  open.events();
  CHECK(open.is_right(model, {3, 1}));
  CHECK(times('c', open.events()) == 1);
}

TEST_CASE("a shape that a program declines is compiled, and the program goes on with others") {
  OpenModel open({kOwnMemory}, {{"reshape_limit", "100"}});
  const Model model = open.load();
  for (const Extents& size : {Extents{9, 9}, {2, 2}, {9, 9}, {2, 3}})
    CHECK(open.is_right(model, size));
  CHECK(times('c', open.events()) == 1);
}

TEST_CASE("layers that a device refuses at some shapes go elsewhere for just those") {
  OpenModel open({kOwnMemory, "reference"}, {{"shapes", "false"}, {"query_limit", "100"}});
  const Model model = open.load();
  CHECK(open.is_right(model, {9, 9}));
  CHECK(open.is_right(model, {9, 10}));
  CHECK(model.bytes_copied() == 0);
  CHECK(open.is_right(model, {2, 2}));
  CHECK(model.bytes_copied() != 0);

  open.pin_to(kOwnMemory);
  CHECK_THROWS_WITH(open.load().run(OpenModel::picture({9, 9})),
                    contains("sim:2 refuses layer 'Abs_0'"));
}

TEST_CASE("a model loads on a device that takes only sizes below the typical one") {
  OpenModel open({kOwnMemory}, {{"query_limit", "5000"}});
  open.config.dimensions.clear();
  CHECK(open.is_right(open.load(), {3, 5}));
  open.config.plugins["sim"].options["query_limit"] = "0";
  CHECK_THROWS_WITH(open.load(), contains("no device takes layer 'Abs_0'"));
}

TEST_CASE("a run never measures: a failed guard builds a variant with the same placement") {
  OpenModel open({kSynchronous, kOwnMemory});
  open.config.goal = Goal::kLatency;
  open.config.planning_seconds = 0.05;
  open.config.dimensions.clear();
  open.source.inputs[0].shape[2] = 1;
  int builds = 0;
  open.source.build = [&, build = open.source.build](const auto& inputs) {
    builds += inputs[0].dims()[3] % 2 == 0 ? 1 : 100;
    return build(inputs);
  };
  const Model model = open.load();
  const auto partitions = std::ssize(model.plan().partitions);
  for (const std::int64_t width : {2, 3, 4, 5, 7}) model.run(OpenModel::picture({1, width}));
  CHECK(builds == 101);
  const std::string events = open.events();
  CHECK(times('o', events) == partitions);
  CHECK(times('x', events) == 5 * partitions);
}

TEST_CASE("a model that needs a graph for each shape keeps the first and the last eight") {
  OpenModel open({kSynchronous});
  open.source.build = [build = open.source.build](const auto& inputs) {
    inputs[0].dims().pin();
    return build(inputs);
  };
  const Model model = open.load();
  for (std::int64_t width = 1; width <= 9; ++width) model.run(OpenModel::picture({1, width}));
  CHECK(times('c', open.events()) == 9);
  for (const Extents& size : {Extents{4, 4}, {1, 2}, {1, 1}, {1, 2}})
    CHECK(open.is_right(model, size));
  CHECK(times('c', open.events()) == 1);
}

TEST_CASE("a layer that its device takes in parts takes new shapes") {
  GraphMaker g;
  const auto x = g.input({1, 4, 3, 3});
  g.graph.add_output("y", g.op("Attention", {x, x, x}, {{"scale", 0.5F}, {"is_causal", 1}}));
  OpenModel open({"cpu", kSynchronous}, {{"refuse", "Attention"}});
  open.source.build = graph::replayed(g.graph, {open.source.inputs[0].shape}).build;
  open.config.pins = {{"*", kSynchronous}};
  const Model model = open.load();
  CHECK(model.plan().layers.size() == 1);
  for (const Extents& size : {Extents{2, 3}, {7, 5}, {1, 1}}) CHECK(open.is_right(model, size));
}

TEST_CASE("threads and submitted requests run different shapes at once") {
  OpenModel open({"cpu", kOwnMemory}, {{"shapes", GENERATE("true", "false")}});
  open.pin_to(kOwnMemory);
  const Model model = open.load();
  std::vector<Extents> sizes;
  std::vector<std::future<std::vector<Tensor>>> results;
  for (std::int64_t i = 0; i < 24; ++i) {
    const std::vector inputs = OpenModel::picture(sizes.emplace_back(i % 5 + 1, i * 7 % 12 + 1));
    results.push_back(i % 2 == 0 ? model.submit(inputs) : std::async(std::launch::async, [=] {
      return model.run(inputs);
    }));
  }
  for (std::size_t i = 0; i < sizes.size(); ++i)
    CHECK(relative_error(results[i].get()[0], open.expected(sizes[i])) < 1e-5);
}

TEST_CASE("the caller's outputs and a profile go by the run's shape") {
  const OpenModel open({"cpu"});
  const Model model = open.load();
  const auto work_at = [&](Extents size) {
    std::vector outputs{Tensor(DataType::kFloat32, {1, 4, size.first, size.second})};
    double work = 0;
    for (const StepProfile& step : Internals::profile(model, OpenModel::picture(size), outputs))
      work += step.work;
    CHECK(relative_error(outputs[0], open.expected(size)) < 1e-5);
    return work;
  };
  CHECK(work_at({6, 10}) == Approx(10 * work_at({2, 3})));
  std::vector outputs{Tensor(DataType::kFloat32, {1, 4, 2, 3})};
  CHECK_THROWS_WITH(model.run(OpenModel::picture({3, 2}), outputs), contains("1x4x3x2"));
  CHECK_THROWS_WITH(model.run({random_tensor({3}, 1)}), contains("is float32 3"));
  CHECK_THROWS_WITH(model.create_inputs(), contains("open dimensions"));
}

TEST_CASE("an open model falls back, also from a failed reshape") {
  OpenModel open({"reference", kOwnMemory}, {{"fail_once", GENERATE("reshape", "run")}});
  open.pin_to(kOwnMemory);
  open.config.fallback = true;
  const Model model = open.load();
  CHECK(open.is_right(model, {2, 7}));
  CHECK(open.is_right(model, {5, 1}));
  CHECK(model.fallbacks().size() == 1);
  CHECK(std::ranges::count(devices_of(model.plan()), kOwnMemory) == 0);
}

TEST_CASE("a saved plan holds for every shape, with its placement for small inputs") {
  OpenModel open({kSynchronous, kOwnMemory});
  const auto all_on = [&](const std::string& device) {
    std::string lines;
    for (const std::string& layer : open.source.layer_names)
      lines.append(layer).append(" = '").append(device).append("'\n");
    return lines;
  };
  const std::string large = "version = 1\n[[placements]]\n" + all_on(kOwnMemory);
  open.config.plan_file = open.folder.write(
      "plan.toml", large + "[small_inputs]\nmax_elements = 24\n[small_inputs.placement]\n" +
                       all_on(kSynchronous));
  open.load().plan().save(*open.config.plan_file);
  const Model model = open.load();
  CHECK(open.is_right(model, {2, 3}));
  CHECK(model.bytes_copied() == 0);
  CHECK(open.is_right(model, {1, 7}));
  CHECK(model.bytes_copied() == 2 * 28 * sizeof(float));

  open.config.dimensions.clear();
  const Network one_shape = Internals::network(open.source.build({{{1, 4, 1, 1}}}));
  CHECK(Runtime(open.config).plan(one_shape).layers[0].device == kSynchronous);
  open.folder.write("plan.toml", large + "[small_inputs]\nmax_elements = 24\n");
  CHECK_THROWS_WITH(open.load(), contains("needs max_elements and a placement"));
}

TEST_CASE("with a range, small and large inputs may go to different devices", "[large]") {
  // The first takes 100 us an element and the second 10 ms a run, so they tie at 100 elements.
  OpenModel open({kSynchronous, kQueued}, {{"paced", "true"}});
  open.config.goal = Goal::kLatency;
  open.config.cache_folder = open.folder / "cache";
  open.config.dimensions = {{"height", {1, 32}}, {"width", {1, 32}}};
  const Plan plan = open.load().plan();
  CHECK(plan.layers[0].device == kQueued);
  REQUIRE(plan.small_inputs);
  CHECK(plan.small_inputs->devices == std::vector<std::string>(plan.layers.size(), kSynchronous));

  const Plan cached = Runtime(open.config).plan(Internals::network(open.source, {}));
  CHECK(cached.small_inputs.value().max_elements == plan.small_inputs->max_elements);
  CHECK(open.events().empty());
}

/// glibc counts the small blocks in a thread's cache as used, so that cache is filled first.
std::size_t heap_in_use() {
  constexpr std::size_t kLargestCached = 1032;
  constexpr std::size_t kCachedOfEachSize = 7;
  for (std::size_t bytes = 8; bytes <= kLargestCached; bytes += 16) {
    const std::vector blocks(kCachedOfEachSize, std::vector<char>(bytes));
  }
  return mallinfo2().uordblks + mallinfo2().hblkhd;
}

TEST_CASE("ten thousand different shapes leave memory flat", "[large]") {
  OpenModel open({GENERATE(as<std::string>(), "cpu", kSynchronous)}, {{"shapes", "false"}});
  open.config.plugins["sim"].options.erase("journal");
  open.config.dimensions = {{"height", {1, 100}}, {"width", {1, 100}}};
  GraphMaker g;
  g.graph.add_output("y", g.op("Neg", {g.input({1, 1, 1, 1})}));
  const auto names = open.source.input_dimensions;
  open.source = graph::replayed(g.graph, {{1, 1, graph::kOpen, graph::kOpen}});
  open.source.input_dimensions = names;
  const Model model = open.load();
  SKIP_UNLESS(heap_in_use() != 0, "the allocator does not count its bytes");
  std::size_t early = 0;
  for (std::int64_t height = 100; height > 0; --height) {
    for (std::int64_t width = 100; width > 0; --width)
      model.run({Tensor(DataType::kFloat32, {1, 1, height, width})});
    if (height == 100) early = heap_in_use();
  }
  CHECK(heap_in_use() < early + 20'000);  // Two bytes a shape.
}

}  // namespace
}  // namespace tandem::test
