// What branches and loops cost, and how they end. tests/python compares their results.
#include "formats/control_flow.hpp"

#include <chrono>
#include <future>
#include <set>

#include "core/simulated.hpp"
#include "formats/host_data.hpp"
#include "formats/models.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

onnx::Node with_subgraphs(onnx::Node node, const std::map<std::string, onnx::Model>& subgraphs) {
  for (const auto& [name, subgraph] : subgraphs)
    node.subgraphs[name] = std::make_shared<const onnx::Model>(subgraph);
  return node;
}

/// A Loop on "x", whose body takes "i", "c" and "a", and gives `condition` and "b".
struct LoopFile : OnnxFile {
  LoopFile(const std::string& condition, std::vector<onnx::Node> body)
      : OnnxFile(17, {1, 2},
                 {with_subgraphs({"loop", "Loop", {"turns", "", "x"}, {"y"}},
                                 {{"body",
                                   {.inputs = {{"i"}, {"c"}, {"a"}},
                                    .outputs = {{condition}, {"b"}},
                                    .nodes = std::move(body)}}})}) {
    model.inputs.push_back(onnx::describe({"turns", DataType::kInt64, {}}));
    model.inputs.push_back(onnx::describe({"again", DataType::kBool, {}}));
  }

  static std::vector<Tensor> inputs(std::int64_t turns) {
    return {float_tensor({1, 2}, {1, -2}), scalar_tensor(turns), scalar_tensor(true)};
  }
};

/// Each turn appends twice the row of its own number.
LoopFile doubling_loop() {
  return {"c",
          {{"pick", "Gather", {"a", "i"}, {"row"}},
           {"sum", "Add", {"row", "row"}, {"twice"}},
           {"lift", "Unsqueeze", {"twice"}, {"rows"}, {{"axes", integers({0})}}},
           {"join", "Concat", {"a", "rows"}, {"b"}, {{"axis", integer(0)}}}}};
}

Tensor doubled_rows(std::int64_t turns) {
  std::vector<float> rows{1, -2};
  for (std::int64_t i = 0; i < 2 * turns; ++i) rows.push_back(2 * rows[i]);
  return float_tensor({turns + 1, 2}, rows);
}

std::ptrdiff_t compilations_in(const std::filesystem::path& journal) {
  return std::ranges::count_if(read_text(journal),
                               [](char call) { return call == 'c' || call == 'o'; });
}

TEST_CASE("control flow: a loop whose tensor grows runs on each device, from several threads") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Model model = Runtime(on_devices({device, "reference"})).load(doubling_loop().load());
  std::vector<std::future<std::vector<Tensor>>> results;
  results.reserve(6);
  for (int turns = 0; turns < 6; ++turns) results.push_back(model.submit(LoopFile::inputs(turns)));
  for (int turns = 0; turns < 6; ++turns)
    CHECK(relative_error(results[turns].get()[0], doubled_rows(turns)) == 0);
}

TEST_CASE("control flow: a loop's body is compiled at loading, for all turns") {
  const TemporaryFolder folder;
  const Model model = Runtime(simulated({kOwnMemory}, {}, {{"journal", folder / "journal"}}))
                          .load(doubling_loop().load());
  const auto at_loading = compilations_in(folder / "journal");
  CHECK(at_loading > 0);
  CHECK(relative_error(model.run(LoopFile::inputs(40))[0], doubled_rows(40)) == 0);
  CHECK(compilations_in(folder / "journal") == at_loading);
}

TEST_CASE("control flow: both sides of a branch on an input are compiled at loading") {
  const auto side = [](const char* op) {
    return onnx::Model{.outputs = {{"t"}}, .nodes = {{"", op, {"x"}, {"t"}}}};
  };
  OnnxFile file(17, {2},
                {{"test", "Less", {"step", "five"}, {"is_early"}},
                 with_subgraphs({"choice", "If", {"is_early"}, {"y"}},
                                {{"then_branch", side("Neg")}, {"else_branch", side("Relu")}})});
  file.model.inputs.push_back(onnx::describe({"step", DataType::kInt64, {}}));
  file.weight("five", scalar_tensor<std::int64_t>(5));
  const Model model = Runtime(simulated({kOwnMemory}, {}, {{"journal", file.folder / "journal"}}))
                          .load(file.load());
  const auto at_loading = compilations_in(file.folder / "journal");
  for (std::int64_t step = 0; step < 12; ++step) {
    CHECK(floats(model.run({float_tensor({2}, {1, -2}), scalar_tensor(step)})[0]) ==
          (step < 5 ? std::vector<float>{-1, 2} : std::vector<float>{1, 0}));
  }
  CHECK(compilations_in(file.folder / "journal") == at_loading);
}

TEST_CASE("control flow: a random operator draws other numbers in each turn") {
  LoopFile file("c", {{"draw",
                       "RandomUniform",
                       {},
                       {"noise"},
                       {{"shape", integers({1, 2})},
                        {"seed", graph::Attribute(3.F)},
                        {"high", graph::Attribute(2.F)}}},
                      {"join", "Concat", {"a", "noise"}, {"b"}, {{"axis", integer(0)}}}});
  const Model model = Runtime(simulated({kOwnMemory}, {}, {{"journal", file.folder / "journal"}}))
                          .load(file.load());
  const auto at_loading = compilations_in(file.folder / "journal");
  const std::vector<float> drawn = floats(model.run(LoopFile::inputs(4))[0]);
  CHECK(std::set(drawn.begin(), drawn.end()).size() == 10);
  CHECK(compilations_in(file.folder / "journal") == at_loading);

  // Unrolled, it draws the same.
  file.model.inputs.resize(1);
  file.weight("turns", scalar_tensor<std::int64_t>(4));
  CHECK(floats(file.run(LoopFile::inputs(4)[0])) == drawn);
}

TEST_CASE("control flow: a run can be cancelled inside a loop") {
  const LoopFile file("again", {{"turn", "Neg", {"a"}, {"b"}}});
  const auto journal = file.folder / "journal";
  const Model model =
      Runtime(simulated({kSynchronous}, {}, {{"journal", journal}})).load(file.load());
  const std::stop_source stop;
  const std::size_t at_loading = read_text(journal).size();
  auto result = model.submit(LoopFile::inputs(INT64_MAX), stop.get_token());
  while (read_text(journal).size() < at_loading + 20 &&
         result.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
  stop.request_stop();
  CHECK_THROWS_AS(result.get(), Cancelled);
  CHECK(floats(model.run(LoopFile::inputs(3))[0]) == std::vector<float>{-1, 2});
}

TEST_CASE("control flow: a loop that never ends is stopped at the limit", "[large]") {
  const bool tests_first = GENERATE(false, true);
  const graph::Datum truth = scalar_tensor(true);
  const graph::HostLayer layer = tests_first ? while_layer({}, {}) : loop_layer({}, false, {});
  std::int64_t turns = 0;
  const auto body = [&](std::size_t number, const std::vector<graph::Datum>& /*inputs*/) {
    if (number + 1 == layer.bodies.size()) ++turns;
    return std::vector{truth};
  };
  CHECK_THROWS_WITH(layer.run(std::vector<graph::Datum>(2), body),
                    contains("has not ended after the limit of 1000000 turns"));
  CHECK(turns == kMostTurns);
}

TEST_CASE("control flow: subgraphs may lie only so deep") {
  OnnxFile file(17, {2}, {{"", "Neg", {"x"}, {"y"}}});
  file.weight("yes", scalar_tensor(true));
  const onnx::Model other{.outputs = {{"x"}}};
  const auto wrap = [&] {
    const onnx::Model inner{.outputs = {{"y"}}, .nodes = file.model.nodes};
    file.model.nodes = {with_subgraphs({"", "If", {"yes"}, {"y"}},
                                       {{"then_branch", inner}, {"else_branch", other}})};
  };
  for (int depth = 1; depth < 30; ++depth) wrap();
  CHECK(floats(file.run(float_tensor({2}, {1, -2}))) == std::vector<float>{-1, 2});
  wrap();
  CHECK_THROWS_WITH(file.load(), contains("its subgraphs lie more than 30 deep"));
}

}  // namespace
}  // namespace tandem::test
