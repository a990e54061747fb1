// Results that others published: two trained models.
#include <sstream>

#include "formats/models.hpp"
#include "io/preprocess.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;
namespace fs = std::filesystem;

namespace {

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
  configs.reserve(devices.size() + 1);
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
