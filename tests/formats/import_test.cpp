// Reading ONNX files: names, inputs, weights and damage.
#include <fstream>

#include "formats/models.hpp"
#include "formats/onnx/wire.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;
namespace fs = std::filesystem;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

namespace {

const onnx::Node kAddWeight{"add", "Add", {"x", "w"}, {"y"}};

std::string field(int number, const std::string& content) {
  return onnx::field_header(number, content.size()) + content;
}

std::string small_number(int number, char value) { return {static_cast<char>(number << 3), value}; }

std::string bytes_of(const Floats& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

/// Adds the weight "w" of two elements. Protobuf merges a second graph into the first.
fs::path with_weight(const OnnxFile& file, DataType type, const std::string& storage) {
  const std::string tensor =
      small_number(1, 2) + small_number(2, static_cast<char>(type)) + field(8, "w") + storage;
  fs::path path = file.write();
  std::ofstream(path, std::ios::binary | std::ios::app) << field(7, field(5, tensor));
  return path;
}

std::string external(const std::string& location, const std::string& offset = "0") {
  return field(13, field(1, "location") + field(2, location)) +
         field(13, field(1, "offset") + field(2, offset)) + small_number(14, 1);
}

Floats weight_of(const fs::path& model) {
  return floats(
      run(Network::load(model), on_devices({"reference"}), {float_tensor({2}, {0, 0})})[0]);
}

Names layer_names(const Network& network) {
  Names names;
  for (const auto& node : Internals::graph(network).nodes) names.push_back(node.name);
  return names;
}

}  // namespace

TEST_CASE("one message lists every missing operator") {
  const OnnxFile file(17, {2},
                      {{"", "Momentum", {"x"}, {"a"}},
                       {"", "Relu", {"a"}, {"b"}},
                       {"", "Adagrad", {"b"}, {"c"}},
                       {"", "Momentum", {"c"}, {"d"}},
                       {"", "Warp", {"d"}, {"y"}, {}, "org.example"}});
  CHECK_THROWS_WITH(file.load(),
                    contains("unsupported operators: Adagrad, Momentum, org.example.Warp"));
}

TEST_CASE("layers get stable, unique names, and those that vanish are remembered") {
  const OnnxFile file(13, {2},
                      {{"", "Relu", {"x"}, {"a"}},
                       {"drop", "Dropout", {"a"}, {"b", "mask"}},
                       {"twin", "Abs", {"b"}, {"c"}},
                       {"twin", "Neg", {"c"}, {"d"}},
                       {"Relu_0", "Sum", {"d", "a", "b"}, {"e"}},
                       {"", "Identity", {"e"}, {"y"}}});
  const Network network = file.load();
  CHECK(layer_names(network) == Names{"Relu_0_2", "twin", "twin_2", "Relu_0", "Relu_0/Add"});
  CHECK(Internals::graph(network).removed_layers == Names{"drop", "Identity_5"});
  CHECK(network.outputs()[0].name == "y");
}

TEST_CASE("a pin on a layer moves all the operators that it became") {
  const OnnxFile file(13, {8}, {{"soft", "Softsign", {"x"}, {"y"}}});
  const Plan plan =
      Runtime(on_devices({"cpu", "reference"}, {{"soft", "reference"}})).plan(file.load());
  REQUIRE(plan.layers.size() == 3);
  for (const auto& layer : plan.layers) CHECK_THAT(layer.device, contains("reference"));
}

TEST_CASE("nodes may come in any order") {
  const OnnxFile file(
      13, {2},
      {{"c", "Sub", {"b", "a"}, {"y"}}, {"b", "Abs", {"a"}, {"b"}}, {"a", "Neg", {"x"}, {"a"}}});
  CHECK(floats(file.run(float_tensor({2}, {1, -2}))) == Floats{2, 0});
}

TEST_CASE("an initializer that is listed as an input is not one") {
  OnnxFile file(8, {2}, {kAddWeight});
  file.weight("w", float_tensor({2}, {1, 2})).model.inputs.push_back(float_value("w", {2}));
  CHECK(file.load().inputs().size() == 1);
  CHECK(weight_of(file.write()) == Floats{1, 2});
}

TEST_CASE("open dimensions") {
  OnnxFile file(13, {}, {kAddWeight});
  file.model.inputs[0].shape = {{.name = "batch"}, {3}};
  file.model.inputs.push_back({"w", DataType::kFloat32, file.model.inputs[0].shape});

  CHECK(file.load().outputs()[0].shape == Shape{1, 3});
  CHECK(file.load({{"w", {4, 3}}}).inputs()[0].shape == Shape{4, 3});
  CHECK_THROWS_WITH(file.load({{"x", {4, 2}}}), contains("<batch>x3") && contains("4x2"));
  CHECK_THROWS_WITH(file.load({{"X", {4, 3}}}), contains("'X'") && contains("x, w"));
  file.model.inputs[0].shape->back() = {};
  CHECK(file.load().inputs()[0].shape == Shape{-1, -1});
  CHECK_THROWS_WITH(file.load().save(file.folder / "saved.onnx"), contains("open dimensions"));
  CHECK(file.load({{"x", {2, 1}}}).outputs()[0].shape == Shape{2, 3});
}

TEST_CASE("a float16 model keeps its ports' type and computes in float32") {
  OnnxFile file(13, {2}, {{"", "Mul", {"x", "w"}, {"large"}}, {"", "Div", {"large", "w"}, {"y"}}});
  file.weight("w", float_tensor({2}, {60000, 0.5}).converted(DataType::kFloat16));
  file.model.inputs[0].type = file.model.outputs[0].type = DataType::kFloat16;
  const Tensor y = file.run(float_tensor({2}, {1000, 3}).converted(DataType::kFloat16));
  REQUIRE(y.type() == DataType::kFloat16);
  CHECK(floats(y.converted(DataType::kFloat32)) == Floats{1000, 3});
}

TEST_CASE("an operator of another domain passes through with the shapes that the file declares") {
  OnnxFile file(13, {2},
                {{"warp", "Warp", {"x", "", "x"}, {"a"}, {{"mode", text("near")}}, "org.example"},
                 {"", "Relu", {"a"}, {"y"}}});
  CHECK_THROWS_WITH(file.load().save(file.folder / "again.onnx"), contains("org.example.Warp"));
  file.model.intermediates = {float_value("a", {5, 7})};
  file.load().save(file.folder / "again.onnx");
  const Network network = Network::load(file.folder / "again.onnx");
  const graph::Node& node = Internals::graph(network).nodes.at(0);
  CHECK(node.domain == "org.example");
  CHECK(node.inputs.at(1) == graph::kNoValue);
  CHECK(node.get<std::string>("mode") == "near");
  CHECK(network.outputs()[0].shape == Shape{5, 7});
}

TEST_CASE("weights are read in each of ONNX's encodings") {
  const OnnxFile file(13, {2}, {kAddWeight});
  const auto f32 = DataType::kFloat32;
  CHECK(weight_of(with_weight(file, f32, field(4, bytes_of({1, 2})))) == Floats{1, 2});
  const std::string unpacked = "\x25" + bytes_of({3}) + "\x25" + bytes_of({4});
  CHECK(weight_of(with_weight(file, f32, unpacked)) == Floats{3, 4});
  const std::string halves_as_varints = field(5, "\x80\x78\x80\x80\x01");
  CHECK(weight_of(with_weight(file, DataType::kFloat16, halves_as_varints)) == Floats{1, 2});

  CHECK_THROWS_WITH(Network::load(with_weight(file, f32, field(9, bytes_of({1})))),
                    contains("'w'") && contains("4 bytes, not the 8"));
  CHECK_THROWS_WITH(Network::load(with_weight(file, f32, "")), contains("0 elements"));
  CHECK_THROWS_WITH(Network::load(with_weight(file, DataType::kInt32, field(4, bytes_of({1, 2})))),
                    contains("holds float32"));
}

TEST_CASE("weights stay in their file") {
  OnnxFile file(13, {2}, {kAddWeight});
  const Network network = file.weight("w", float_tensor({2}, {1, 2})).load();
  fs::resize_file(file.folder / "model.onnx", 10);
  CHECK_THROWS_WITH(run(network, on_devices({"reference"}), random_inputs(network)),
                    contains("model.onnx"));
}

TEST_CASE("external data is read from the model's folder alone") {
  const OnnxFile file(13, {2}, {kAddWeight});
  const TemporaryFolder elsewhere;
  const fs::path outside = elsewhere.write("w.bin", bytes_of({8, 9}));
  const auto model = [&](const std::string& location, const std::string& offset = "0") {
    return with_weight(file, DataType::kFloat32, external(location, offset));
  };
  file.folder.write("data/w.bin", bytes_of({0, 5, 6}));
  fs::create_symlink(outside, file.folder / "link.bin");

  CHECK(weight_of(model("data/w.bin", "4")) == Floats{5, 6});
  CHECK_THROWS_WITH(Network::load(model("data/w.bin", "8")), contains("beyond"));
  CHECK_THROWS_WITH(Network::load(model("data/w.bin", "-4")), contains("'-4'"));
  CHECK_THROWS_WITH(Network::load(model("absent.bin")), contains("absent.bin"));
  for (const fs::path& location :
       {outside, fs::relative(outside, file.folder.path()), fs::path("link.bin")})
    CHECK_THROWS_WITH(Network::load(model(location)), contains("outside the model's folder"));

  SECTION("a download cache links the model and its data into one store") {
    fs::rename(model("link.bin"), elsewhere / "blob");
    fs::create_symlink(elsewhere / "blob", file.folder / "model.onnx");
    CHECK(weight_of(file.folder / "model.onnx") == Floats{8, 9});
  }
}

TEST_CASE("a cut or damaged file gives an error that names it") {
  OnnxFile file(13, {1, 1, 2, 2},
                {{"", "Conv", {"x", "w"}, {"y"}, {{"pads", integers({0, 1, 0, 1})}}}});
  const std::string whole = read_text(file.weight("w", random_tensor({1, 1, 2, 2}, 1)).write());
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK_THROWS_WITH(Network::load(file.folder.write("cut.onnx", whole.substr(0, size))),
                      contains("cut.onnx"));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
    try {
      Network::load(file.folder.write("damaged.onnx", damaged));
    } catch (const Error& error) {
      CHECK_THAT(error.what(), contains("damaged.onnx"));
    }
  }
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\n";
  CHECK_THROWS_WITH(Network::load(file.folder.write("lfs.onnx", pointer)),
                    contains("no ONNX or TFLite file"));
}

TEST_CASE("a saved network loads with the same ports, layers and results") {
  GraphMaker make;
  const auto x = make.graph.add_input("x", DataType::kFloat32, {2, 3, 5, 5}, DataType::kFloat16);
  const auto conv = make.conv(x, 4, 3, 1, {{"pads", graph::Ints{2, 0, 0, 0}}});
  const auto clip = make.op("Clip", {conv}, {{"min", 0.0F}});
  const auto pool = make.op("AveragePool", {clip},
                            {{"kernel_shape", graph::Ints{2, 2}},
                             {"strides", graph::Ints{2, 2}},
                             {"pads", graph::Ints{1, 1, 1, 1}},
                             {"ceil_mode", std::int64_t{1}}});
  const auto rows = make.op("Reshape", {make.op("Gelu", {pool})}, {{"shape", graph::Ints{2, -1}}});
  const Network network = make.finish({rows, rows, x, clip, make.random_constant({3})});

  const TemporaryFolder folder;
  network.save(folder / "saved.onnx");
  const Network loaded = Network::load(folder / "saved.onnx");
  CHECK(onnx::read_model(folder / "saved.onnx").opsets.at("") == 22);
  CHECK(layer_names(loaded) == layer_names(network));
  const std::vector inputs{random_tensor({2, 3, 5, 5}, 1).converted(DataType::kFloat16)};
  const auto expected = run(network, on_devices({"reference"}), inputs);
  const auto actual = run(loaded, on_devices({"reference"}), inputs);
  REQUIRE(actual.size() == 5);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CHECK(loaded.outputs()[i].name == network.outputs()[i].name);
    CHECK(relative_error(actual[i], expected[i]) == 0);
  }
  CHECK_THROWS_WITH(network.save(folder / "absent/saved.onnx"), contains("absent/saved.onnx"));
}
