// What MODEL stands for: a file or a built-in network.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <tandem/network.hpp>
#include <vector>

#include "io/metadata.hpp"

namespace tandem::app {

struct ModelRequest {
  std::string model;
  std::optional<std::filesystem::path> weights;
  InputShapes shapes;
  LoadOptions options;
};

struct ModelSource {
  Network network;
  /// What a built-in network knows.
  std::optional<io::Preprocessing> preprocessing;
  std::optional<std::filesystem::path> labels;
  io::Metadata metadata;
};

/// With the config's dimensions under its own, so that they already hold for the network. A name
/// that the model lacks is then an error, as it is for a pin.
ModelRequest with_dimensions_of(const Config& config, ModelRequest request);

ModelSource open_model(const ModelRequest& request);

/// In the model's order, for a caller that must give shapes before it can open the model.
std::vector<std::string> model_input_names(const ModelRequest& request);

/// For a file that is to be written.
void require_onnx_name(const std::filesystem::path& file);

/// "lenet5, alexnet, ...".
std::string built_in_names();

/// The built-in network whose trained weights come with the program.
constexpr const char* kExampleNetwork = "lenet5";
/// Its weights, labels and sample pictures, found from the program's place.
std::filesystem::path example_folder();

}  // namespace tandem::app
