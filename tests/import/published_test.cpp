// Results that others published: ONNX's conformance cases, and two trained models.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "import/models.hpp"
#include "io/preprocess.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;
namespace fs = std::filesystem;

namespace {

const fs::path kCases = "/usr/share/libonnx-testdata/data";

std::vector<Tensor> read_tensors(const fs::path& folder, const std::string& prefix) {
  std::vector<Tensor> tensors;
  for (fs::path file; fs::exists(file = folder / "test_data_set_0" /
                                        (prefix + std::to_string(tensors.size()) + ".pb"));)
    tensors.push_back(onnx::read_tensor(file));
  return tensors;
}

/// With the tolerances of ONNX's own runner; the absolute one covers float32 sums that cancel.
bool matches(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) return false;
  return std::ranges::equal(floats(actual.converted(DataType::kFloat32)),
                            floats(expected.converted(DataType::kFloat32)), [](float a, float b) {
                              return a == b || (std::isnan(a) && std::isnan(b)) ||
                                     std::abs(a - b) <= 1e-7 + 1e-3 * std::abs(b);
                            });
}

/// Lines of "index,value" under a heading.
Tensor read_csv(const fs::path& file, const Shape& shape) {
  std::istringstream lines(read_text(file));
  std::vector<float> values;
  std::string line;
  for (std::getline(lines, line); std::getline(lines, line);)
    values.push_back(std::stof(line.substr(line.find(',') + 1)));
  return float_tensor(shape, values);
}

void check_published(const std::string& model_file, const std::string& picture,
                     const io::Preprocessing& preprocessing, const std::string& published) {
  const Network network = Network::load(shared_path("data/onnx") / model_file);
  const fs::path references = shared_path("data/reference");
  const Tensor input = io::picture_tensor(io::load_picture(references / picture), preprocessing,
                                          network.inputs()[0]);
  const Tensor expected = read_csv(references / published, network.outputs()[0].shape);

  const auto devices = built_devices();
  std::vector<Config> configs;
  for (const std::string& device : devices) configs.push_back(on_devices({device}));
  Config& mixed = configs.emplace_back(on_devices(devices));
  for (const Plan::Layer& layer : Runtime(mixed).plan(network).layers)
    mixed.pins.push_back({layer.name, devices[mixed.pins.size() / 2 % devices.size()]});

  for (const Config& config : configs) {
    CAPTURE(config.devices);
    const Model model = Runtime(config).load(network);
    CHECK(model.plan().partitions.size() >= config.devices.size());
    CHECK(relative_error(model.run({input})[0].converted(DataType::kFloat32), expected) < 1e-2);
  }
}

}  // namespace

TEST_CASE("each of ONNX's conformance cases is right, also once saved, or is refused on loading") {
  SKIP_UNLESS(fs::exists(kCases), "libonnx-testdata is not installed");
  const Runtime runtime(on_devices({"reference"}));
  const TemporaryFolder scratch;
  int passed = 0;
  for (const char* suite : {"node", "simple", "pytorch-converted", "pytorch-operator"})
    for (const auto& entry : fs::directory_iterator(kCases / suite)) {
      const fs::path& folder = entry.path();
      // These files hold uint16 where their models declare bfloat16.
      if (folder.string().find("BFLOAT16") != std::string::npos) continue;
      CAPTURE(folder);
      std::optional<Network> network;
      try {
        network = Network::load(folder / "model.onnx");
        runtime.plan(*network);
      } catch (const Error&) {
        continue;
      }
      network->save(scratch / "saved.onnx");
      const auto inputs = read_tensors(folder, "input_");
      const auto expected = read_tensors(folder, "output_");
      CHECK(std::ranges::equal(runtime.load(*network).run(inputs), expected, matches));
      CHECK(
          std::ranges::equal(runtime.load(scratch / "saved.onnx").run(inputs), expected, matches));
      ++passed;
    }
  CHECK(passed >= 276);
}

TEST_CASE("mnist-8 gives its publisher's output on each device and on all at once") {
  SKIP_WITHOUT_SHARED_DATA();
  check_published("mnist-8.onnx", "mnist_28.png", {}, "mnist_28_output.csv");
}

TEST_CASE("SqueezeNet_fp16 gives its publisher's output on each device and on all at once",
          "[large]") {
  SKIP_WITHOUT_SHARED_DATA();
  check_published("SqueezeNet_fp16.onnx", "squeezenet_fish.png", {.order = io::ChannelOrder::kBgr},
                  "squeezenet_fp16_fish_output.csv");
}
