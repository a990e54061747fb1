// Attention, RMS normalisation and gates, as exporters spell them out, become one layer.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tandem/verify.hpp>

#include "core/simulated.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

using graph::Ints;
using graph::ValueId;

constexpr float kUnseen = -std::numeric_limits<float>::infinity();

class Spelling : public GraphMaker {
 public:
  ValueId number(float value) { return constant(float_tensor({}, {value})); }
  ValueId reshape(ValueId x, const Ints& to) { return op("Reshape", {x}, {{"shape", to}}); }
  ValueId scores(ValueId queries, ValueId keys) {
    const Ints order = shape(keys).size() == 3 ? Ints{0, 2, 1} : Ints{0, 1, 3, 2};
    return op("MatMul", {queries, op("Transpose", {keys}, {{"perm", order}})});
  }
  ValueId attend(ValueId x, ValueId values) { return op("MatMul", {op("Softmax", {x}), values}); }
  ValueId guarded(ValueId x) {
    const ValueId no =
        op("Cast", {number(0)}, {{"to", static_cast<std::int64_t>(DataType::kBool)}});
    return op("Where", {op("Equal", {op("Equal", {x, x}), no}), number(0), x});
  }
  ValueId flags(const Shape& dims) { return op("Less", {input(dims), number(0.5F)}); }

  /// The layers with this operator, on a device that takes all. `reference` alone joins nothing.
  std::vector<graph::Node> joined(ValueId y, const std::string& name = "Attention",
                                  const Config& config = simulated({kOwnMemory})) {
    const Network network = finish({y});
    CHECK(error_against_reference(network, config) < 1e-5);
    std::vector<graph::Node> layers = Internals::optimise(Runtime(config), network).nodes;
    layer_count = layers.size();
    std::erase_if(layers, [&](const graph::Node& node) { return !node.is(name); });
    return layers;
  }

  std::size_t layer_count = 0;
  ValueId q = input({6, 4, 5, 8});
  ValueId k = input({6, 4, 5, 8});
  ValueId v = input({6, 4, 5, 3});
};

TEST_CASE("attention is recognised wherever its scale stands") {
  Spelling g;
  const int places = GENERATE(range(0, 8));
  ValueId keys = g.op("Transpose", {g.k}, {{"perm", Ints{0, 1, 3, 2}}});
  if ((places & 1) != 0) g.q = g.op("Mul", {g.number(0.5F), g.q});
  if ((places & 2) != 0) keys = g.op("Mul", {keys, g.number(0.7F)});
  ValueId x = g.op("Add", {g.input({5, 5}), g.op("MatMul", {g.q, keys})});
  if ((places & 4) != 0) x = g.op("Div", {x, g.number(3)});
  CHECK(g.joined(g.attend(x, g.v)).size() == 1);
  CHECK(g.layer_count <= 3);
}

TEST_CASE("attention takes a cap, a bias and masks of truth values") {
  Spelling g;
  ValueId x = g.op("Tanh", {g.op("Div", {g.scores(g.q, g.k), g.number(2)})});
  x = g.op("Add", {g.op("Mul", {x, g.number(1.5F)}), g.random_constant({4, 5, 5})});
  x = g.op("Where", {g.flags({6, 1, 1, 5}), x, g.number(-1e9F)});
  x = g.op("Where", {g.flags({5, 1}), g.number(-1e30F), x});
  CHECK(g.joined(g.attend(x, g.v)).at(0).get<float>("softcap") == 1.5F);
}

TEST_CASE("a choice that hides every key erases the scores, and the masks before it") {
  Spelling g;
  ValueId x = g.scores(g.q, g.k);
  const ValueId never = g.op("Less", {g.input({5, 1}), g.number(-100)});
  SECTION("large scores") { x = g.op("Mul", {x, g.number(100)}); }
  SECTION("a choice") { x = g.op("Where", {g.flags({6, 1, 1, 5}), x, g.number(-1e9F)}); }
  SECTION("a sum") { x = g.op("Add", {x, g.constant(float_tensor({5}, {0, kUnseen, 0, 0, 0}))}); }
  CHECK(g.joined(g.attend(g.op("Where", {never, x, g.number(-1e9F)}), g.v)).size() == 1);
}

TEST_CASE("large scores do not show through several masks that hide every key") {
  Spelling g;
  ValueId x = g.op("Mul", {g.scores(g.q, g.k), g.number(100)});
  const ValueId never = g.op("Less", {g.input({5, 1}), g.number(-100)});
  const bool is_choice = GENERATE(false, true);
  x = is_choice ? g.op("Where", {g.flags({6, 1, 1, 5}), x, g.number(-1e9F)})
                : g.op("Add", {x, g.input({5, 5})});
  CHECK(g.joined(g.attend(g.op("Where", {never, x, g.number(-1e9F)}), g.v)).size() ==
        (is_choice ? 1 : 0));
}

TEST_CASE("the guard against NaN decides what a query that sees no key gives") {
  Spelling g;
  const ValueId mask = g.constant(float_tensor({5, 1}, {0, kUnseen, 0, 0, 0}));
  const ValueId weights = g.op("Softmax", {g.op("Add", {g.scores(g.q, g.k), mask})});
  SECTION("with it") { CHECK(g.joined(g.op("MatMul", {g.guarded(weights), g.v})).size() == 1); }
  SECTION("without it") {
    const Network network = g.finish({g.op("MatMul", {weights, g.v})});
    const auto y = floats(run(network, simulated({kOwnMemory}), random_inputs(network))[0]);
    CHECK(std::ranges::count_if(y, [](float x) { return std::isnan(x); }) == 6 * 4 * 3);
  }
}

TEST_CASE("the mask of shifted windows repeats along the batch") {
  Spelling g;
  ValueId x = g.op("Add", {g.scores(g.q, g.k), g.random_constant({1, 4, 5, 5})});
  x = g.op("Add", {g.reshape(x, {2, 3, 4, 5, 5}), g.random_constant({3, 1, 5, 5})});
  CHECK(g.joined(g.attend(g.reshape(x, {6, 4, 5, 5}), g.v)).size() == 1);
  CHECK(g.layer_count == 1);
}

TEST_CASE("heads that are merged with the batch are told apart again") {
  Spelling g;
  ValueId x = g.scores(g.reshape(g.q, {24, 5, 8}), g.reshape(g.k, {24, 5, 8}));
  if (GENERATE(false, true))
    x = g.reshape(g.op("Add", {g.reshape(x, {6, 4, 5, 5}), g.input({6, 1, 5, 5})}), {24, 5, 5});
  CHECK(g.joined(g.reshape(g.attend(x, g.reshape(g.v, {24, 5, 3})), {6, 4, 5, 3})).size() == 1);
  CHECK(g.layer_count == 1);
}

TEST_CASE("repeated heads become groups, and a triangular mask becomes causal") {
  Spelling g;
  const auto repeated = [&] {
    const ValueId copies = g.op("Expand", {g.reshape(g.input({6, 2, 5, 8}), {6, 2, 1, 5, 8})},
                                {{"shape", Ints{6, 2, 2, 5, 8}}});
    return g.reshape(copies, {6, 4, 5, 8});
  };
  std::vector<float> triangle(25);
  for (int i = 0; i < 25; ++i) triangle[i] = i % 5 > i / 5 ? kUnseen : 0;
  const ValueId mask = g.constant(float_tensor({5, 5}, triangle));
  const ValueId x = g.op("Add", {g.scores(g.q, repeated()), mask});
  CHECK(g.joined(g.attend(x, repeated())).at(0).get<std::int64_t>("is_causal") == 1);
  CHECK(g.layer_count == 1);
}

TEST_CASE("what is not quite attention stays apart") {
  Spelling g;
  const ValueId x = g.scores(g.q, g.k);
  ValueId y = 0;
  SECTION("a softmax over the queries") {
    y = g.op("MatMul", {g.op("Softmax", {x}, {{"axis", 2}}), g.v});
  }
  SECTION("a choice that leaves something of the score") {
    y = g.attend(g.op("Where", {g.flags({5}), x, g.number(-2)}), g.v);
  }
  SECTION("scores with another reader") {
    y = g.op("Add", {g.attend(x, g.v), g.op("ReduceMax", {x}, {{"axis", 3}})});
  }
  SECTION("a mask for each image of several windows") {
    const ValueId sum = g.op("Add", {g.reshape(x, {2, 3, 4, 5, 5}), g.input({2, 1, 1, 5, 5})});
    y = g.attend(g.reshape(sum, {6, 4, 5, 5}), g.v);
  }
  CHECK(g.joined(y).empty());
}

TEST_CASE("attention stays apart for a pin on a part, and for a device that declines it") {
  Spelling g;
  const Config config = GENERATE(simulated({kOwnMemory, kShared}, {{"Softmax_2", kShared}}),
                                 simulated({kOwnMemory}, {}, {{"refuse", "Attention"}}));
  const auto softmaxes = g.joined(g.attend(g.scores(g.q, g.k), g.v), "Softmax", config);
  CHECK(softmaxes.at(0).name == "Softmax_2");
}

TEST_CASE("a saved plan keeps attention apart only if it divides the parts") {
  Spelling g;
  const Network network = g.finish({g.attend(g.scores(g.q, g.k), g.v)});
  std::vector<Pin> pins{{"*", kOwnMemory}};
  if (GENERATE(false, true)) pins.push_back({"Softmax_2", kShared});
  const Plan saved = Runtime(simulated({kOwnMemory, kShared}, pins)).plan(network);
  const TemporaryFolder folder;
  Config config = simulated({kOwnMemory, kShared});
  saved.save(config.plan_file.emplace(folder / "plan.toml"));
  const auto is_same = [](const Plan::Layer& a, const Plan::Layer& b) {
    return a.name == b.name && a.device == b.device;
  };
  const Runtime runtime(config);
  CHECK(std::ranges::equal(runtime.plan(network).layers, saved.layers, is_same));
  CHECK(std::ranges::equal(runtime.load(network).plan().layers, saved.layers, is_same));
}

TEST_CASE("pins may name joined attention and its steps as a plan lists them") {
  Spelling g;
  const ValueId scores = g.op("MatMul", {g.q, g.input({6, 4, 8, 5})});
  const Network network = g.finish({g.attend(scores, g.v)});
  const Plan listed = Runtime(simulated({kOwnMemory})).plan(network);
  REQUIRE(listed.layers.size() == 2);
  const Config config =
      simulated({kOwnMemory, kShared, kSynchronous},
                {{listed.layers[1].name, kShared}, {listed.layers[0].name, kSynchronous}});
  CHECK(devices_of(Runtime(config).plan(network)) ==
        std::vector<std::string>{kSynchronous, kShared});
}

TEST_CASE("a plan that divides attention only for small inputs is followed, and verified") {
  Spelling g;
  const Network network = g.finish({g.attend(g.scores(g.q, g.k), g.v)});
  const TemporaryFolder folder;
  const auto placement = [](const std::string& softmax) {
    return fmt::format(
        "Transpose_0 = '{0}'\nMatMul_1 = '{0}'\nSoftmax_2 = '{1}'\nMatMul_3 = '{0}'\n", kOwnMemory,
        softmax);
  };
  Config config = simulated({kOwnMemory, kShared});
  config.plan_file = folder.write(
      "plan.toml", "version = 2\n[[placements]]\n" + placement(kOwnMemory) +
                       "[small_inputs]\nmax_elements = 9999\n[small_inputs.placement]\n" +
                       placement(kShared));
  CHECK(std::ranges::count(devices_of(Runtime(config).plan(network)), kShared) == 1);

  const Verdict verdict = verify(network, config, random_inputs(network));
  const auto softmax = std::ranges::find(verdict.layers, "Softmax_2", &Verdict::Layer::name);
  REQUIRE(softmax != verdict.layers.end());
  CHECK(softmax->device == kShared);
}

TEST_CASE("an 8-bit tensor times a table of itself becomes one table") {
  const DataType type = GENERATE(DataType::kInt8, DataType::kUint8);
  const bool table_first = GENERATE(true, false);
  const auto int8 = static_cast<std::int64_t>(DataType::kInt8);
  // As an output, the first table stays apart.
  const auto results = [&](bool gives_the_gate) {
    GraphMaker g;
    const ValueId x = g.op("Quantize", {g.input({3000})},
                           {{"scale", std::vector{0.007F}},
                            {"zero", Ints{type == DataType::kInt8 ? 0 : 128}},
                            {"to", static_cast<std::int64_t>(type)}});
    Ints table;
    for (int i = 0; i < 256; ++i) table.push_back((i * 167 + 13) % 256 - 128);
    const ValueId gate = g.op("Lookup", {x}, {{"table", table}, {"to", int8}});
    const ValueId y = g.op("QMul", {table_first ? gate : x, table_first ? x : gate},
                           {{"a_zero", 3},
                            {"b_zero", 17},
                            {"multiplier", std::vector{0.01F}},
                            {"y_zero", -5},
                            {"min", -100},
                            {"max", 127},
                            {"to", int8}});
    const Network network = g.finish(gives_the_gate ? std::vector{y, gate} : std::vector{y});
    const Model model = Runtime(on_devices({"cpu"})).load(network);
    CHECK(model.plan().layers.size() == (gives_the_gate ? 3 : 2));
    const Tensor result = model.run(random_inputs(network))[0];
    return std::vector(result.bytes().begin(), result.bytes().end());
  };
  CHECK(results(false) == results(true));
}

TEST_CASE("RMS normalisation is recognised with its scale") {
  Spelling g;
  const int form = GENERATE(0, 1, 2);
  const ValueId square = form == 0 ? g.op("Mul", {g.q, g.q}) : g.op("Pow", {g.q, g.number(2)});
  const ValueId mean = g.op("Add", {g.op("ReduceMean", {square}, {{"axis", 3}}), g.number(0.1F)});
  const ValueId root = g.op("Sqrt", {mean});
  const ValueId y = form == 0   ? g.op("Div", {g.q, root})
                    : form == 1 ? g.op("Mul", {g.q, g.op("Div", {g.number(1), root})})
                                : g.op("Mul", {g.op("Pow", {mean, g.number(-0.5F)}), g.q});
  CHECK(g.joined(g.op("Mul", {g.random_constant({8}), y}), "RMSNormalization").size() == 1);
  CHECK(g.layer_count == 1);
}

}  // namespace
}  // namespace tandem::test
