// The forms that files come in, the ones that are refused, and real models.
#include <flatbuffers/flexbuffers.h>

#include <algorithm>

#include "formats/tflite/stored_weights.hpp"
#include "io/preprocess.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

/// Multiplies an input of two numbers by the float16 weights 0.5 and 3.
struct Scaler : FileMaker {
  Scaler() {
    const int x = input({2});
    const int weights = constant(float_tensor({2}, {0.5, 3}).converted(DataType::kFloat16));
    op(kMul, {x, op(kDequantize, {weights})});
  }
};

void check_scales(const Network& network) {
  const auto outputs = run(network, on_devices({"cpu"}), {float_tensor({2}, {4, 5})});
  CHECK(floats(outputs[0]) == std::vector<float>{2, 15});
}

TEST_CASE("float16 weights, weights after the flatbuffer, and an appended zip") {
  Scaler m;
  m.weights_outside = GENERATE(false, true);
  check_scales(m.load());
  check_scales(m.load_bytes(m.bytes() + "PK\5\6" + std::string(18, '\0')));
}

TEST_CASE("the content of a file decides its format") {
  const TemporaryFolder folder;
  const Network network = Network::load(folder.write("model.onnx", Scaler().bytes()));
  check_scales(network);
  network.save(folder / "exported.tflite");
  check_scales(Network::load(folder / "exported.tflite"));
}

TEST_CASE("a layer is named after its result") {
  Scaler m;
  m.tensors.back().name = "block/mul;block/fused";
  const Network network = m.load();
  CHECK(Internals::graph(network).nodes.at(0).name == "block/mul");
  CHECK(network.outputs()[0].name == "block/mul;block/fused");
}

TEST_CASE("a TFLite model is cut at named tensors") {
  FileMaker m;
  const int negated = m.op(kNeg, {m.input({2})});
  const int unknown = m.op(999, {negated});
  m.op(kAbs, {unknown});
  m.tensors[unknown].shape = {2};
  CHECK_THROWS_WITH(m.load(), contains("unsupported operators"));
  const auto run_part = [&](const LoadOptions& options) {
    const Network part = Network::load(m.path(), {}, options);
    return floats(run(part, on_devices({"cpu"}), {float_tensor({2}, {1, -2})})[0]);
  };
  CHECK(run_part({.outputs = {m.tensors[negated].name}}) == std::vector<float>{-1, 2});
  CHECK(run_part({.inputs = {m.tensors[unknown].name}}) == std::vector<float>{1, 2});
}

TEST_CASE("a cut file is refused") {
  Scaler m;
  m.weights_outside = GENERATE(false, true);
  const std::string whole = m.bytes();
  for (std::size_t size = 8; size < whole.size(); ++size) {
    CAPTURE(size);
    REQUIRE_THROWS_WITH(m.load_bytes(whole.substr(0, size)),
                        contains("model.tflite: ") && contains("cut short"));
  }
}

TEST_CASE("a file with any one byte changed loads or is refused by name") {
  FileMaker m;
  const int x = m.op(kConv, {m.input({1, 3, 3, 2}), m.constant(random_tensor({2, 2, 1, 2}, 1))},
                     {kConvOptions, {kSame, 1, 1, 1, 1, 1}});
  m.op(kReshape, {m.op(kTranspose, {x, m.list({0, 2, 1, 3})}), m.list({2, -1})});
  const std::string whole = m.bytes();
  std::size_t refusals = 0;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const char flip : {'\1', '\xff'}) {
      std::string damaged = whole;
      damaged[at] ^= flip;
      try {
        m.load_bytes(damaged);
      } catch (const Error& error) {
        ++refusals;
        REQUIRE_THAT(error.what(), contains("model.tflite: "));
      }
    }
  }
  CHECK(refusals > whole.size() / 2);
}

TEST_CASE("a refusal gives its cause") {
  Scaler m;
  const auto expect = [&](const std::string& text) { CHECK_THROWS_WITH(m.load(), contains(text)); };
  SECTION("version") {
    m.version = 4;
    expect("version 4 of the TFLite format");
  }
  SECTION("index") {
    m.operators[1].inputs[0] = 9;
    expect("refers to tensor 9, but has 4");
  }
  SECTION("short weights") {
    m.tensors[1].content.pop_back();
    expect("tensor 't1': float16 2 takes 4 bytes, but the file holds 3");
  }
  SECTION("no weights") {
    m.tensors[1].content.clear();
    expect("DEQUANTIZE: tensor 't1' is read before anything writes it");
  }
  SECTION("missing input") {
    m.operators[1].inputs[1] = -1;
    expect("MUL: layer 't3': input 1 is missing");
  }
  SECTION("state") {
    m.tensors[1].is_variable = true;
    expect("tensor 't1' keeps state between runs");
  }
  SECTION("activation") {
    m.op(kAdd, {0, 0}, {kAddOptions, {5}});
    expect("fused activation 5 is not supported");
  }
  SECTION("every missing operator") {
    for (const int code : {int{kLshProjection}, int{kLshProjection}, 999, int{kCustom}})
      m.op(code, {0});
    m.operators.back().custom_name = "Odd";
    expect(
        "unsupported operators: LSH_PROJECTION, built-in operator 999, tflite.custom.Odd "
        "(needs a plugin)");
  }
}

TEST_CASE("a custom operator is offered to the plugins with the file's shapes and its options") {
  FileMaker m;
  const int y = m.op(kCustom, {m.channels_first(m.input({-1, 4, 5, 3})), -1});
  m.tensors[y].shape = {1, 4, 5, 1};
  m.tensors[y].signature = {-1, 4, 5, 1};
  m.operators.back().custom_name = "Odd";
  const auto attributes = [&](const std::string& options) {
    m.operators.back().custom_options = options;
    return Internals::graph(m.load()).nodes.back().attributes;
  };

  flexbuffers::Builder map;
  map.Map([&] {
    map.Int("count", -3);
    map.Bool("flag", true);
    map.Float("gain", 0.5);
    map.String("mode", "fast");
    map.Vector("sizes", [&] { map.Int(2), map.Int(300); });
    map.TypedVector("weights", [&] { map.Float(1), map.Float(2.5); });
  });
  map.Finish();
  const graph::Attributes expected{{"count", std::int64_t{-3}},
                                   {"flag", std::int64_t{1}},
                                   {"gain", 0.5F},
                                   {"mode", "fast"},
                                   {"sizes", graph::Ints{2, 300}},
                                   {"weights", std::vector<float>{1, 2.5}}};
  CHECK(attributes({map.GetBuffer().begin(), map.GetBuffer().end()}) == expected);
  const std::string raw("\1\0\0\0\2\0\0\0", 8);
  CHECK(attributes(raw) == graph::Attributes{{"custom_options", raw}});

  const Network network = m.load();
  const graph::Graph& graph = Internals::graph(network);
  CHECK(graph.nodes.back().domain == "tflite.custom");
  CHECK(graph.values[graph.nodes.back().inputs[0]].shape == Shape{1, 4, 5, 3});
  CHECK(graph.nodes.back().inputs[1] == graph::kNoValue);
  CHECK_THROWS_WITH(Runtime(on_devices({"cpu"})).load(network), contains("Odd") && contains("t2"));
  CHECK_THROWS_WITH(m.load({{"t0", {2, 4, 5, 3}}}), contains("only for the input shapes"));
}

TEST_CASE("a plugin runs a custom operator between built-in ones") {
  FileMaker m;
  const int x = m.input({1, 1, 2, 2});
  const int cubed = m.op(kCustom, {m.channels_first(x)});
  m.tensors[cubed].shape = {1, 1, 2, 2};
  flexbuffers::Builder options;
  options.Map([&] { options.Float("scale", 0.5); });
  options.Finish();
  m.operators.back().custom_name = "Cube";
  m.operators.back().custom_options.assign(options.GetBuffer().begin(), options.GetBuffer().end());
  m.op(kAdd, {cubed, x});

  Config config = on_devices({"cube", "cpu"});
  config.plugin_files = {build_path("test-plugins/tflite_cube.so")};
  const Model model = Runtime(config).load(m.load());
  CHECK(floats(model.run({float_tensor({1, 1, 2, 2}, {1, 2, 3, 4})}).at(0)) ==
        std::vector<float>{1.5, 6, 16.5, 36});
}

TEST_CASE("sparse indices that lead outside their tensor are refused") {
  using tflite::Sparsity;
  const Sparsity rows{{0, 1}, {}, {{false, 2}, {true, 0, {0, 1, 3}, {2, 0, 1}}}};
  CHECK(tflite::stored_places(rows, {2, 3}, 3) == std::vector<std::uint32_t>{2, 3, 4});
  CHECK_THROWS_WITH(tflite::stored_places(rows, {2, 2}, 3), contains("damaged"));
  CHECK_THROWS_WITH(tflite::stored_places(rows, {3, 3}, 3), contains("damaged"));
  CHECK_THROWS_WITH(tflite::stored_places(rows, {2, 3}, 2), contains("damaged"));
  Sparsity overlong = rows;
  overlong.levels[1].segments.back() = 4;
  CHECK_THROWS_WITH(tflite::stored_places(overlong, {2, 3}, 9), contains("damaged"));
}

Network shared_model(const std::string& name) {
  return Network::load(shared_path("data/tflite/" + name + ".tflite"));
}

TEST_CASE("real classifiers run wholly on each device", "[large]") {
  SKIP_WITHOUT_SHARED_DATA();
  const auto check = [](const std::string& model, const std::string& picture,
                        const io::Preprocessing& preprocessing, std::ptrdiff_t wanted_class) {
    const Network network = shared_model(model);
    CHECK(count_layers(network, "Transpose") == 1);
    const std::vector inputs{
        io::picture_tensor(io::load_picture(shared_path("data/images/" + picture)), preprocessing,
                           network.inputs()[0])};
    const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
    const auto scores = expected.values<float>();
    CHECK(std::ranges::max_element(scores) - scores.begin() == wanted_class);
    for (const std::string& device : built_devices()) {
      CAPTURE(model, device);
      CHECK(relative_error(run(network, on_devices({device}), inputs)[0], expected) < 1e-4);
    }
  };
  constexpr float kHalf = 127.5;
  constexpr int kEgyptianCat = 286;
  constexpr int kCat = 3;
  check("mobilenet_v1_0.25_224_float", "chelsea.png",
        {{kHalf, kHalf, kHalf}, {1 / kHalf, 1 / kHalf, 1 / kHalf}}, kEgyptianCat);
  check("resnet8_cifar10_float", "chelsea.png", {}, kCat);
}

TEST_CASE("real quantised models multiply only integers") {
  SKIP_WITHOUT_SHARED_DATA();
  const Runtime runtime(on_devices({"cpu"}));
  for (const char* name :
       {"mobilenet_v1_0.25_128_quant", "tf2_mobilenet_v2_1.0_224_ptq", "person_detect"}) {
    for (const Plan::Layer& layer : runtime.plan(shared_model(name)).layers) {
      CAPTURE(name, layer.name);
      CHECK_FALSE((layer.op == "Conv" || layer.op == "Gemm" || layer.op == "Add"));
    }
  }
  const Plan hybrid = runtime.plan(shared_model("kws_ref_model_float32"));
  CHECK(std::ranges::count(hybrid.layers, "QConv", &Plan::Layer::op) == 5);
}

}  // namespace
}  // namespace tandem::test
