// The built-in networks' sizes, names and weight folders. tests/python checks their wiring.
#include "networks/built_in.hpp"

#include <algorithm>
#include <set>
#include <tandem/npy.hpp>

#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

using namespace tandem;
using namespace tandem::test;
using networks::find_built_in;
namespace fs = std::filesystem;

TEST_CASE("each built-in network has its layers and classes, at any batch") {
  const auto [name, convolutions, classes] = GENERATE(table<std::string, int, int>({
      {"lenet5", 2, 10},
      {"alexnet", 5, 1000},
      {"googlenet", 57, 1000},
      {"mobilenet_v1", 28, 1001},
      {"mobilenet_v1_075_160", 28, 1001},
      {"inception_v4", 149, 1001},
      {"resnet18", 20, 1000},
      {"resnet50", 53, 1000},
  }));
  Shape shape = find_built_in(name)->input;
  shape[0] = 3;
  const Network network = find_built_in(name)->build({}, {{"input", shape}});
  CHECK(network.outputs().at(0).shape == Shape{3, classes});
  CHECK(std::ranges::count(Internals::graph(network).nodes, "Conv", &graph::Node::op) ==
        convolutions);
}

TEST_CASE("InceptionV4's layers are named as in its TensorFlow model") {
  const Network network = find_built_in("inception_v4")->build({});
  std::set<std::string> names;
  for (const graph::Node& node : Internals::graph(network).nodes) names.insert(node.name);
  for (const char* name :
       {"Conv2d_1a_3x3/Conv2D", "Mixed_3a/Branch_0/MaxPool_0a_3x3/MaxPool", "Mixed_5b/concat",
        "Mixed_5b/Branch_0/Conv2d_0a_1x1/BatchNorm", "Mixed_6h/Branch_3/AvgPool_0a_3x3/AvgPool",
        "Mixed_7d/Branch_2/Conv2d_0e_3x1/Relu"})
    CHECK(names.contains(name));
}

TEST_CASE("random weights give scores that neither saturate nor ignore the picture", "[large]") {
  const Runtime runtime(on_devices({"cpu"}));
  for (const networks::BuiltIn& built_in : networks::built_ins()) {
    const Model model = runtime.load(built_in.build({}));
    const float black = -built_in.preprocessing.mean[0] * built_in.preprocessing.scale[0];
    const float white = black + 255 * built_in.preprocessing.scale[0];
    const Tensor first = model.run({random_tensor(built_in.input, 1, black, white)})[0];
    const Tensor second = model.run({random_tensor(built_in.input, 2, black, white)})[0];
    const auto [least, most] = std::ranges::minmax(floats(first));
    CAPTURE(built_in.name, least, most, relative_error(first, second));
    CHECK(most < 0.9);
    CHECK(least > 1e-12);
    CHECK(most > 2 * least);
    CHECK(relative_error(first, second) > 1e-3);
  }
}

TEST_CASE("a missing or misshapen weight is named, with both shapes") {
  const TemporaryFolder data;
  const networks::BuiltIn& lenet = *find_built_in("lenet5");
  CHECK_THROWS_WITH(lenet.build(data.path()), contains("cnn_data/lenet_model"));

  fs::copy(source_path("examples/lenet5/cnn_data"), data / "cnn_data", fs::copy_options::recursive);
  CHECK_NOTHROW(lenet.build(data.path()));
  const fs::path file = data / "cnn_data/lenet_model/ip1_w.npy";
  save_npy(file, Tensor(DataType::kFloat32, {800, 500}));
  CHECK_THROWS_WITH(lenet.build(data.path()),
                    contains(file) && contains("800x500") && contains("500x800"));
  fs::remove(file);
  CHECK_THROWS_WITH(lenet.build(data.path()), contains(file) && contains("500x800"));
}

TEST_CASE("MobileNet's older folder is read when the newer is absent") {
  const TemporaryFolder data;
  for (const std::string folder : {"mobilenet_v1_model", "mobilenet_v1_1_224_model"}) {
    fs::create_directories(data / "cnn_data" / folder);
    CHECK_THROWS_WITH(find_built_in("mobilenet_v1")->build(data.path()),
                      contains(folder + "/Conv2d_0_weights.npy"));
  }
}

TEST_CASE("a shape that does not suit a built-in network is refused") {
  const networks::BuiltIn& resnet = *find_built_in("resnet18");
  CHECK_THROWS_WITH(resnet.build({}, {{"x", resnet.input}}), contains("'x'") && contains("input"));
  CHECK_THROWS_WITH(resnet.build({}, {{"input", {1, 224, 224, 3}}}), contains("1x3x224x224"));
  CHECK(find_built_in("resnet19") == nullptr);
}
