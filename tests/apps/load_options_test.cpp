// Named dimensions, and models that are cut at named tensors: in code and on the command line.
#include <tandem/npy.hpp>

#include "apps/program.hpp"
#include "formats/onnx/model.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

using Numbers = std::vector<float>;

/// y = |-a + b|, and z from an operator that does not exist.
class ChainFile : public TemporaryFolder {
 public:
  explicit ChainFile(const std::vector<onnx::Dimension>& shape, bool is_supported = true) {
    onnx::Model chain{
        .opsets = {{"", 13}},
        .inputs = {{"a", DataType::kFloat32, shape}, {"b", DataType::kFloat32, shape}},
        .outputs = {{"y", DataType::kFloat32, shape}},
        .nodes = {{"negate", "Neg", {"a"}, {"negated"}},
                  {"add", "Add", {"negated", "b"}, {"sum"}},
                  {"abs", "Abs", {"sum"}, {"y"}}}};
    if (!is_supported) {
      chain.nodes.push_back({"odd", "Odd", {"y"}, {"once"}});
      chain.nodes.push_back({"again", "Odd", {"once"}, {"twice"}});
      chain.nodes.push_back({"last", "Relu", {"twice"}, {"z"}});
      chain.outputs[0].name = "z";
    }
    onnx::write_model(chain, model);
  }

  const std::string model = *this / "model.onnx";
};

const std::vector<onnx::Dimension> kSentences{{{}, "batch"}, {{}, "sequence"}};
const std::vector<onnx::Dimension> kPair{{2, ""}};

std::vector<Tensor> two_rows(std::int64_t length) {
  return {random_tensor({1, length}, 1), random_tensor({1, length}, 2)};
}

TEST_CASE("a named dimension is fixed in every input") {
  const ChainFile file(kSentences);
  CHECK(Network::load(file.model).is_open());
  const Network network = Network::load(file.model, {}, {.dimensions = {{"sequence", {5, 5}}}});
  CHECK(network.inputs()[1].shape == Shape{1, 5});
  CHECK(network.outputs()[0].shape == Shape{1, 5});
  CHECK(network.input_axes(0)[0].size == -1);
  CHECK(network.input_axes(0)[0].name == "batch");
  CHECK(network.output_axes(0)[1].size == 5);

  const Model model = Runtime(on_devices({"cpu"})).load(network);
  CHECK(model.run({random_tensor({3, 5}, 1), random_tensor({3, 5}, 2)})[0].shape() == Shape{3, 5});
  CHECK_THROWS_WITH(model.run(two_rows(4)),
                    "input 'a' has sequence=4, but `dimensions` allows only 5");
}

TEST_CASE("a range from the config limits the runs") {
  const ChainFile file(kSentences);
  Config config = Config::load(file.write(
      "tandem.toml", "version = 1\ndevices = ['cpu']\n[dimensions]\nsequence = [2, 6]\nbatch = 1"));
  CHECK(config.dimensions == Dimensions{{"batch", {1, 1}}, {"sequence", {2, 6}}});
  const Runtime runtime(config);
  const Model model = runtime.load(file.model);
  for (const std::int64_t length : {2, 6})
    CHECK(model.run(two_rows(length))[0].shape() == Shape{1, length});
  for (const std::int64_t length : {1, 7})
    CHECK_THROWS_WITH(model.run(two_rows(length)), contains("allows only 2..6"));
  CHECK_THROWS_WITH(runtime.load(file.model, {{"a", {1, 9}}}), contains("sequence=9"));

  // A model's own options come first, and other models may lack the names.
  const Network longer = Network::load(file.model, {}, {.dimensions = {{"sequence", {1, 9}}}});
  CHECK(runtime.load(longer).run(two_rows(9))[0].shape() == Shape{1, 9});
  CHECK(runtime.load(ChainFile(kPair).model).inputs()[0].shape == Shape{2});

  for (const std::string wrong : {"[6, 2]", "[1]", "-1", "'1..2'"}) {
    CHECK_THROWS_WITH(Config::load(file.write("bad.toml", "version = 1\ndimensions.n = " + wrong)),
                      contains("bad.toml:2"));
  }
}

TEST_CASE("tandem --dim") {
  const ChainFile file(kSentences);
  const std::string copy = file / "copy.onnx";
  tandem_ok({"export", file.model, copy, "--dim", "sequence=7", "--dim=batch=2"});
  CHECK(Network::load(copy).inputs()[1].shape == Shape{2, 7});
  CHECK_THAT(tandem_error({"export", file.model, copy}),
             contains("fix them with --dim (sequence) or with --shape: a=1x-1, b=1x-1"));
  CHECK_THAT(tandem_error({"plan", file.model, "--dim=seq=7"}),
             contains("--dim names 'seq', but the model's dimensions are: batch, sequence"));
  CHECK_THAT(tandem_error({"plan", file.model, "--dim=sequence=7", "--shape=a=1x8"}),
             contains("sequence=8, but --dim allows only 7"));
  CHECK_THAT(tandem_error({"plan", "lenet5", "--dim=batch=2"}), contains("--shape"));
  for (const std::string wrong : {"sequence", "sequence=9..1", "sequence=1..", "sequence=-1"})
    CHECK(run_program("tandem", {"plan", file.model, "--dim=" + wrong}).status == 2);
}

TEST_CASE("messages about a model with many inputs stay short") {
  const TemporaryFolder folder;
  onnx::Model many{.opsets = {{"", 13}},
                   .outputs = {{"y", DataType::kFloat32, {}}},
                   .nodes = {{"sum", "Sum", {}, {"y"}}}};
  for (int i = 0; i < 60; ++i) {
    many.inputs.push_back({"past." + std::to_string(i), DataType::kFloat32, kSentences});
    many.nodes[0].inputs.push_back(many.inputs.back().name);
  }
  const std::string model = folder / "many.onnx";
  onnx::write_model(many, model);
  for (const Words& words :
       {Words{"export", model, folder / "copy.onnx"}, Words{"run", model, "a.png"},
        Words{"plan", model, "--shape=absent=1"}}) {
    const std::string message = tandem_error(words);
    CHECK_THAT(message, contains("past.0") && !contains("past.9"));
  }
  CHECK_THAT(tandem_error({"run", model, "a.png"}), contains("float32 <batch>x<sequence>"));
}

TEST_CASE("tandem plans, times and verifies an open model") {
  const ChainFile file(kSentences);
  const std::string range = GENERATE("--dim=sequence=3..9", "--dim=batch=1");
  const auto command = [&](Words words) {
    words.insert(words.end(), {file.model, range, "--devices=cpu", "--json"});
    return tandem_ok(words);
  };
  CHECK(command({"plan"}).count("/layers") == 3);
  CHECK(command({"verify"}).text("/passed") == "true");
  const Outcome timed =
      command({"bench", "--runs=1", "--warmup=0", "--profile", "--output-dir", file.path()});
  const Shape shape = load_npy(file / "output_0.npy").shape();
  CHECK(shape == Shape{1, range == "--dim=batch=1" ? 64 : 4});
  CHECK_THAT(timed.err, contains("'a' at " + to_string(shape)));
  CHECK(timed.count("/profile") > 0);
}

TEST_CASE("a model is cut before its operators are refused") {
  const ChainFile file(kPair, false);
  CHECK_THROWS_WITH(Network::load(file.model), file.model + ": unsupported operators: Odd");
  const auto run_part = [&](const LoadOptions& options, const std::vector<Numbers>& values,
                            const InputShapes& shapes = {}) {
    std::vector<Tensor> inputs;
    inputs.reserve(values.size());
    for (const Numbers& input : values) inputs.push_back(float_tensor({2}, input));
    const Network part = Network::load(file.model, shapes, options);
    return floats(run(part, on_devices({"cpu"}), inputs).back());
  };
  CHECK(run_part({.outputs = {"y", "sum"}}, {{1, 2}, {5, -5}}) == Numbers{4, -7});
  CHECK(run_part({.outputs = {"negated"}}, {{1, 2}}) == Numbers{-1, -2});
  CHECK(run_part({.inputs = {"negated"}, .outputs = {"y"}}, {{1, 2}, {5, -5}}) == Numbers{6, 3});
  CHECK(Network::input_names(file.model, {.inputs = {"b", "negated"}}) ==
        std::vector<std::string>{"b", "negated"});
  CHECK(run_part({.inputs = {"twice"}}, {{-1, 2}}, {{"twice", {2}}}) == Numbers{0, 2});

  CHECK_THROWS_WITH(run_part({.inputs = {"twice"}}, {}), contains("shape of 'twice' is unknown"));
  CHECK_THROWS_WITH(run_part({.outputs = {"negate"}}, {}), contains("similar names are 'negated'"));
  CHECK_THROWS_WITH(run_part({.outputs = {"y", "y"}}, {}), contains("'y' twice"));
  CHECK_THROWS_WITH(run_part({.inputs = {"y"}, .outputs = {"sum"}}, {}),
                    contains("'y', which no output depends on"));
}

TEST_CASE("a cut may replace one of a layer's results") {
  const TemporaryFolder folder;
  onnx::write_model({.opsets = {{"", 13}},
                     .inputs = {{"x", DataType::kFloat32, kPair}},
                     .outputs = {{"y", DataType::kFloat32, {}}},
                     .nodes = {{"split", "Split", {"x"}, {"left", "right"}},
                               {"subtract", "Sub", {"left", "right"}, {"y"}}}},
                    folder / "model.onnx");
  const Network part = Network::load(folder / "model.onnx", {}, {.inputs = {"right"}});
  CHECK(floats(run(part, on_devices({"cpu"}),
                   {float_tensor({1}, {10}), float_tensor({2}, {1, 2})})[0]) == Numbers{-9});
}

TEST_CASE("tandem --inputs and --outputs") {
  const ChainFile file(kSentences, false);
  const std::string sum = file / "sum.npy";
  save_npy(sum, float_tensor({1, 3}, {1, -2, 3}));
  const Outcome outcome = tandem_ok({"run", file.model, sum, "--inputs=sum", "--outputs=sum,y",
                                     "--devices=cpu", "--json", "--output-dir", file.path()});
  CHECK(outcome.text("/outputs/1/name") == "y");
  CHECK(floats(load_npy(file / "output_1.npy")) == Numbers{1, 2, 3});
  CHECK_THAT(tandem_error({"plan", file.model, "--outputs=absent"}),
             contains("--outputs names 'absent'"));
}

}  // namespace
}  // namespace tandem::test
