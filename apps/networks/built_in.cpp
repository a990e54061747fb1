#include "networks/built_in.hpp"

#include <algorithm>

#include "io/messages.hpp"
#include "networks/definitions.hpp"

namespace tandem::networks {
namespace {

namespace fs = std::filesystem;

constexpr io::Preprocessing kCaffe{.mean = {104.01F, 116.67F, 122.68F},
                                   .order = io::ChannelOrder::kBgr};
constexpr io::Preprocessing kTensorFlow{.mean = {127.5F, 127.5F, 127.5F},
                                        .scale = {1 / 127.5F, 1 / 127.5F, 1 / 127.5F}};
constexpr io::Preprocessing kTimm{
    .mean = {255 * 0.485F, 255 * 0.456F, 255 * 0.406F},
    .scale = {1 / (255 * 0.229F), 1 / (255 * 0.224F), 1 / (255 * 0.225F)},
    .crop = 0.95,
    .filter = io::Filter::kBicubic};

fs::path weight_folder(const BuiltIn& network, const fs::path& data) {
  std::error_code absent;
  for (const std::string& name : network.folders)
    if (fs::path folder = data / "cnn_data" / name; fs::is_directory(folder, absent)) return folder;
  fail("there is no folder {}; give the folder that holds cnn_data",
       (data / "cnn_data" / network.folders[0]).string());
}

Shape input_shape(const BuiltIn& network, const InputShapes& shapes) {
  Shape input = network.input;
  for (const auto& [name, shape] : shapes) {
    if (name != BuiltIn::kInput)
      fail("a shape is given for '{}', but the inputs are: {}", name, BuiltIn::kInput);
    if (shape.size() != 4 || shape[1] != input[1])
      fail("the input is N, C, H, W, as in {}, so it cannot be {}", to_string(input),
           to_string(shape));
    input = shape;
    if (input[0] == -1) input[0] = 1;
  }
  return input;
}

}  // namespace

Network BuiltIn::build(const std::optional<fs::path>& data, const InputShapes& shapes) const {
  return in_context(name, [&] {
    Stream net;
    net << layers::Input{kInput, input_shape(*this, shapes)};
    define(net, Weights(data ? std::optional(weight_folder(*this, *data)) : std::nullopt));
    net << layers::Softmax{"prob"} << layers::Output{"prob"};
    if (!data) log_warning(name + " has random weights, so its predictions mean nothing");
    return net.network();
  });
}

std::optional<fs::path> BuiltIn::labels(const fs::path& data) const {
  const fs::path file = weight_folder(*this, data) / "labels.txt";
  std::error_code absent;
  return fs::exists(file, absent) ? std::optional(file) : std::nullopt;
}

const std::vector<BuiltIn>& built_ins() {
  static const std::vector<BuiltIn> table = {
      {"lenet5", {1, 1, 28, 28}, {}, {"lenet_model"}, lenet5},
      {"alexnet", {1, 3, 227, 227}, kCaffe, {"alexnet_model"}, alexnet},
      {"googlenet", {1, 3, 224, 224}, kCaffe, {"googlenet_model"}, googlenet},
      {"mobilenet_v1",
       {1, 3, 224, 224},
       kTensorFlow,
       {"mobilenet_v1_1_224_model", "mobilenet_v1_model"},
       mobilenet_v1},
      {"mobilenet_v1_075_160",
       {1, 3, 160, 160},
       kTensorFlow,
       {"mobilenet_v1_075_160_model"},
       mobilenet_v1_075},
      {"inception_v4", {1, 3, 299, 299}, kTensorFlow, {"inceptionv4_model"}, inception_v4},
      {"resnet18", {1, 3, 224, 224}, kTimm, {"resnet18_model"}, resnet18},
      {"resnet50", {1, 3, 224, 224}, kTimm, {"resnet50_model"}, resnet50},
  };
  return table;
}

const BuiltIn* find_built_in(std::string_view name) {
  const auto found = std::ranges::find(built_ins(), name, &BuiltIn::name);
  return found == built_ins().end() ? nullptr : &*found;
}

}  // namespace tandem::networks
