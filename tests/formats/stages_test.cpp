// Models in which a size depends on data, so that they run in stages.
#include <fmt/core.h>

#include <future>
#include <numeric>
#include <tandem/verify.hpp>

#include "core/simulated.hpp"
#include "formats/layer_writer.hpp"
#include "formats/models.hpp"
#include "formats/suppression.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

Tensor whole_numbers(const graph::Ints& values, const Shape& shape) {
  return constant_of(values, shape).read();
}

/// y = -(x * x) for the positive elements of x, in their order.
struct SelectingFile : OnnxFile {
  SelectingFile()
      : OnnxFile(17, {},
                 {{"square", "Mul", {"x", "x"}, {"squares"}},
                  {"test", "Greater", {"x", "zero"}, {"mask"}},
                  {"find", "NonZero", {"mask"}, {"found"}},
                  {"turn", "Transpose", {"found"}, {"places"}},
                  {"pick", "GatherND", {"squares", "places"}, {"picked"}},
                  {"negate", "Neg", {"picked"}, {"y"}}}) {
    model.inputs[0].shape = {{.name = "rows"}, {.size = 5}};
    model.outputs[0] = {"y", DataType::kFloat32, {{{.name = "count"}}}};
    weight("zero", float_tensor({}, {0}));
  }

  static bool is_right(const Tensor& x, const Tensor& y) {
    std::vector<float> expected;
    for (const float value : floats(x))
      if (value > 0) expected.push_back(-(value * value));
    return y.shape() == Shape{std::ssize(expected)} && floats(y) == expected;
  }
};

/// Runs on a device that notes each compilation.
class Journaled {
 public:
  explicit Journaled(const Network& network)
      : model(Runtime(simulated({kOwnMemory}, {}, {{"journal", folder_ / "journal"}}))
                  .load(network)) {}

  std::ptrdiff_t compilations() const {
    return std::ranges::count_if(read_text(folder_ / "journal"),
                                 [](char call) { return call == 'c' || call == 'o'; });
  }

 private:
  TemporaryFolder folder_;

 public:
  const Model model;
};

std::string device_of_layer(const Plan& plan, const std::string& name) {
  const auto layer = std::ranges::find(plan.layers, name, &Plan::Layer::name);
  return layer == plan.layers.end() ? "" : layer->device;
}

TEST_CASE("stages: the layers after NonZero take any count, on each device") {
  const SelectingFile file;
  const std::string device = GENERATE(from_range(built_devices()));
  const Model model = Runtime(on_devices({device, "reference"})).load(file.load());
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    CAPTURE(device, seed);
    // Also no rows, and no positive element.
    const Tensor x = random_tensor({seed % 4, 5}, seed, -1, seed == 5 ? -0.5F : 1);
    CHECK(SelectingFile::is_right(x, model.run({x}).at(0)));
  }
}

TEST_CASE("stages: a computed size enters the next graph as a symbol") {
  // y = x * (0, 1, 2, ...), in sum(x) rows of two.
  OnnxFile file(17, {1, 2},
                {{"", "ReduceSum", {"x"}, {"sum"}, {{"keepdims", integer(0)}}},
                 {"", "Cast", {"sum"}, {"count"}, {{"to", integer(7)}}},
                 {"", "Add", {"count", "count"}, {"twice"}},
                 {"", "Range", {"zero", "twice", "one"}, {"steps"}},
                 {"", "Cast", {"steps"}, {"reals"}, {{"to", integer(1)}}},
                 {"", "Unsqueeze", {"count", "front"}, {"rows"}},
                 {"", "Concat", {"rows", "rest"}, {"shape"}, {{"axis", integer(0)}}},
                 {"", "Reshape", {"reals", "shape"}, {"table"}},
                 {"", "Mul", {"table", "x"}, {"y"}}});
  file.weight("zero", whole_numbers({0}, {}))
      .weight("one", whole_numbers({1}, {}))
      .weight("front", whole_numbers({0}, {1}))
      .weight("rest", whole_numbers({-1}, {1}));
  const Journaled loaded(file.load());
  const auto compiled_at_load = loaded.compilations();
  CHECK(compiled_at_load > 0);
  for (const float first : {2.F, 9.F, 4.F, 300.F}) {
    const Tensor y = loaded.model.run({float_tensor({1, 2}, {first, 1})}).at(0);
    std::vector<float> expected;
    for (int row = 0; row <= static_cast<int>(first); ++row)
      expected.insert(expected.end(), {2.F * row * first, 2.F * row + 1});
    CHECK(floats(y) == expected);
  }
  CHECK(loaded.compilations() == compiled_at_load);
  CHECK_THROWS_WITH(loaded.model.run({float_tensor({1, 2}, {3e9F, 1})}),
                    contains("cannot take more than"));
}

TEST_CASE("stages: sizes that an input gives are compiled once") {
  OnnxFile file(17, {1, 1, 2, 2}, {{"", "Resize", {"x", "", "", "sizes"}, {"y"}}});
  file.model.inputs.push_back(onnx::describe({"sizes", DataType::kInt64, {4}}));
  const Journaled loaded(file.load());
  const Tensor x = float_tensor({1, 1, 2, 2}, {1, 2, 3, 4});
  for (const std::int64_t width : {6, 10, 14}) {
    const Tensor y = loaded.model.run({x, whole_numbers({1, 1, 4, width}, {4})}).at(0);
    REQUIRE(y.shape() == Shape{1, 1, 4, width});
    CHECK(std::ranges::count(floats(y), 3.F) == width);
    CHECK(loaded.compilations() == 1);
  }
}

TEST_CASE("stages: lists that are empty in any combination do not multiply the graphs") {
  // The two best of each row's positive elements, doubled and joined.
  constexpr std::int64_t kRows = 6;
  OnnxFile file(17, {kRows, 3}, {});
  file.weight("zero", float_tensor({}, {0})).weight("two", whole_numbers({2}, {1}));
  onnx::Node joining{"", "Concat", {}, {"y"}, {{"axis", integer(0)}}};
  for (std::int64_t row = 0; row < kRows; ++row) {
    const auto own = [&](const char* name) { return fmt::format("{}{}", name, row); };
    file.weight(own("index"), whole_numbers({row}, {}));
    file.model.nodes.insert(file.model.nodes.end(),
                            {{"", "Gather", {"x", own("index")}, {own("row")}},
                             {"", "Greater", {own("row"), "zero"}, {own("mask")}},
                             {"", "Compress", {own("row"), own("mask")}, {own("kept")}},
                             {"", "Shape", {own("kept")}, {own("count")}},
                             {"", "Min", {own("count"), "two"}, {own("k")}},
                             {"", "TopK", {own("kept"), own("k")}, {own("best"), own("where")}},
                             {"", "Add", {own("best"), own("best")}, {own("doubled")}}});
    joining.inputs.push_back(own("doubled"));
  }
  file.model.nodes.push_back(joining);
  const Journaled loaded(file.load());
  const auto compiled_at_load = loaded.compilations();
  for (std::uint32_t seed = 0; seed < 30; ++seed) {
    const Tensor x = random_tensor({kRows, 3}, seed, -2, 1);
    std::vector<float> expected;
    for (std::vector<float> rest = floats(x); !rest.empty();) {
      std::sort(rest.begin(), rest.begin() + 3, std::greater());
      for (const float best : {rest[0], rest[1]})
        if (best > 0) expected.push_back(2 * best);
      rest.erase(rest.begin(), rest.begin() + 3);
    }
    CHECK(floats(loaded.model.run({x}).at(0)) == expected);
  }
  CHECK(loaded.compilations() == compiled_at_load);
}

TEST_CASE("stages: a result whose rank depends on data gets a graph for each rank") {
  OnnxFile file(17, {2, 2},
                {{"", "NonZero", {"x"}, {"found"}},
                 {"", "Squeeze", {"found"}, {"squeezed"}},
                 {"", "Unique", {"squeezed"}, {"y"}, {{"axis", integer(0)}}}});
  const Model model = Runtime(on_devices({"reference"})).load(file.load());
  CHECK(model.run({float_tensor({2, 2}, {0, 1, 0, 0})})[0].shape() == Shape{2});
  CHECK(model.run({float_tensor({2, 2}, {1, 0, 0, 1})})[0].shape() == Shape{1, 2});
}

TEST_CASE("stages: pins, precisions and a saved plan name the layers of any stage") {
  const SelectingFile file;
  const Tensor x = random_tensor({2, 5}, 1);
  Config config = simulated({kSynchronous, kOwnMemory}, {{"negate", kOwnMemory}});
  config.layer_precisions = {{"square", Precision::kFloat32}};
  const Plan plan = Runtime(config).plan(file.load());
  CHECK(device_of_layer(plan, "square") == kSynchronous);
  CHECK(device_of_layer(plan, "find") == "host");
  CHECK(device_of_layer(plan, "negate") == kOwnMemory);
  for (std::size_t i = 1; i < plan.partitions.size(); ++i)
    CHECK(std::ranges::count(plan.partitions[i].after, i - 1) == 1);

  config.pins.clear();
  plan.save(*(config.plan_file = file.folder / "plan.toml"));
  const Model model = Runtime(config).load(file.load());
  CHECK(devices_of(model.plan()) == devices_of(plan));
  CHECK(SelectingFile::is_right(x, model.run({x}).at(0)));
  CHECK(model.bytes_copied() > 0);

  config.pins = {{"nowhere", kOwnMemory}};
  CHECK_THROWS_WITH(Runtime(config).load(file.load()), contains("matches no layer"));
  config.pins = {{"find", kOwnMemory}};
  CHECK_THROWS_WITH(Runtime(config).load(file.load()), contains("the host runs that layer"));
}

TEST_CASE("stages: threads, submitted requests and a stop") {
  const SelectingFile file;
  const Model model = Runtime(on_devices({"cpu"})).load(file.load());
  std::vector<Tensor> inputs;
  std::vector<std::future<std::vector<Tensor>>> results;
  for (std::uint32_t seed = 0; seed < 12; ++seed) {
    const Tensor x = inputs.emplace_back(random_tensor({seed % 3, 5}, seed));
    results.push_back(seed % 2 == 0 ? model.submit({x}) : std::async(std::launch::async, [=] {
      return model.run({x});
    }));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    CHECK(SelectingFile::is_right(inputs[i], results[i].get().at(0)));

  std::stop_source stop;
  stop.request_stop();
  CHECK_THROWS_AS(model.run({inputs[1]}, stop.get_token()), Cancelled);
  CHECK_THROWS_AS(model.submit({inputs[1]}, stop.get_token()).get(), Cancelled);
}

TEST_CASE("stages: a device that fails is given up") {
  const SelectingFile file;
  Config config = simulated({kOwnMemory, "cpu"}, {}, {{"fail_once", "run"}});
  config.fallback = true;
  const Model model = Runtime(config).load(file.load());
  const Tensor x = random_tensor({2, 5}, 1);
  CHECK(SelectingFile::is_right(x, model.run({x}).at(0)));
  REQUIRE(model.fallbacks().size() == 1);
  CHECK(device_of_layer(model.plan(), "square") != kOwnMemory);
}

TEST_CASE("stages: the tools work on them, or say why not") {
  const SelectingFile file;
  const Network network = file.load();
  const Model model = Runtime(on_devices({"cpu"})).load(network);
  const std::vector inputs{float_tensor({1, 5}, {1, 0, 2, 0, 3})};

  const std::vector<StepProfile> steps = profile(model, inputs);
  const auto on_host = std::ranges::find(steps, "host", &StepProfile::device);
  REQUIRE(on_host != steps.end());
  CHECK(on_host->layers == std::vector<std::string>{"find"});

  const Verdict verdict = verify(network, on_devices({"cpu"}), inputs);
  CHECK(!verdict.first_difference);
  for (const char* name : {"square", "negate"})
    CHECK(std::ranges::count(verdict.layers, name, &Verdict::Layer::name) == 1);

  std::vector outputs{Tensor(DataType::kFloat32, {3})};
  model.run(inputs, outputs);
  CHECK(floats(outputs[0]) == std::vector<float>{-1, -4, -9});
  outputs = {Tensor(DataType::kFloat32, {2})};
  CHECK_THROWS_WITH(model.run(inputs, outputs), contains("output 'y' must be float32 3"));
  CHECK(model.create_inputs().at(0).shape() == Shape{1, 5});
  CHECK_THROWS_WITH(model.create_outputs(), contains("known only after a run"));
  CHECK_THROWS_WITH(network.save(file.folder / "copy.onnx"),
                    contains("runs in stages") && contains("'find'"));

  const Network cut = Network::load(file.write(), {}, {.outputs = {"places"}});
  CHECK(cut.outputs().at(0).type == DataType::kInt64);
  CHECK(run(cut, on_devices({"cpu"}), inputs).at(0).shape() == Shape{3, 2});
}

TEST_CASE("stages: suppression keeps what a comparison of all pairs keeps") {
  for (std::uint32_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    constexpr std::int64_t kCount = 150;
    const std::vector<float> numbers = floats(random_tensor({kCount, 5}, seed, 0, 1));
    std::vector<Box> boxes;
    std::vector<float> scores;
    for (std::size_t i = 0; i < numbers.size(); i += 5) {
      // Some have no area, and many have equal scores.
      const float top = numbers[i], left = numbers[i + 1] * static_cast<float>(seed);
      boxes.push_back({top, left, top + numbers[i + 2], left + std::floor(numbers[i + 3] * 8) / 8});
      scores.push_back(std::floor(numbers[i + 4] * 20));
    }
    const float most_overlap = 0.1F * static_cast<float>(seed % 4);
    const std::size_t most_kept = seed % 3 == 0 ? 5 : SIZE_MAX;
    graph::Ints all(kCount);
    std::iota(all.begin(), all.end(), 0);

    graph::Ints order = all, expected;
    std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) { return scores[i]; });
    for (const std::int64_t i : order) {
      const auto hides_it = [&](std::int64_t kept) {
        const Box a = boxes[i], b = boxes[kept];
        const float shared = std::max(0.F, std::min(a.bottom, b.bottom) - std::max(a.top, b.top)) *
                             std::max(0.F, std::min(a.right, b.right) - std::max(a.left, b.left));
        const float both =
            (a.bottom - a.top) * (a.right - a.left) + (b.bottom - b.top) * (b.right - b.left);
        return shared > 0 && shared / (both - shared) > most_overlap;
      };
      if (expected.size() < most_kept && std::ranges::none_of(expected, hides_it))
        expected.push_back(i);
    }
    CHECK(suppress(boxes, scores, all, most_overlap, most_kept) == expected);
  }
}

}  // namespace
}  // namespace tandem::test
