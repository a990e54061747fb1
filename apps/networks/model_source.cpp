#include "networks/model_source.hpp"

#include <strings.h>

#include <algorithm>

#include "io/messages.hpp"
#include "networks/built_in.hpp"

namespace tandem::app {
namespace {

namespace fs = std::filesystem;

ModelSource open_built_in(const networks::BuiltIn& built_in, const ModelRequest& request) {
  if (!request.options.dimensions.empty())
    fail("{} has no named dimensions; give the shape of its input with `shapes`", built_in.name);
  if (!request.options.inputs.empty() || !request.options.outputs.empty())
    fail("`inputs` and `outputs` cut only model files; export {} first", built_in.name);
  if (!request.options.signature.empty()) fail("{} has no signatures", built_in.name);
  std::optional<fs::path> weights = request.weights;
  if (!weights && built_in.name == kExampleNetwork) weights = example_folder();
  return {built_in.build(weights, request.shapes), built_in.preprocessing,
          weights ? built_in.labels(*weights) : std::nullopt};
}

fs::path model_file(const ModelRequest& request) {
  std::error_code absent;
  if (request.model.find_first_of("./") == std::string::npos && !fs::exists(request.model, absent))
    fail("'{}' is neither a file nor a built-in network: {}", request.model, built_in_names());
  if (request.weights)
    fail("a folder of weights is for built-in networks, and {} holds its own", request.model);
  return request.model;
}

}  // namespace

ModelRequest with_dimensions_of(const Config& config, ModelRequest request) {
  request.options.dimensions.insert(config.dimensions.begin(), config.dimensions.end());
  return request;
}

ModelSource open_model(const ModelRequest& request) {
  if (const networks::BuiltIn* built_in = networks::find_built_in(request.model))
    return open_built_in(*built_in, request);
  const fs::path file = model_file(request);
  const Network network = Network::load(file, request.shapes, request.options);
  return {.network = network,
          .metadata = io::read_metadata(file, request.options.signature, network)};
}

std::vector<std::string> model_input_names(const ModelRequest& request) {
  if (networks::find_built_in(request.model) != nullptr) return {networks::BuiltIn::kInput};
  return Network::input_names(model_file(request), request.options);
}

void require_onnx_name(const fs::path& file) {
  if (file.has_extension() && strcasecmp(file.extension().c_str(), ".onnx") != 0)
    fail("{}: only ONNX can be written, so the name should end in .onnx", file.string());
}

std::string built_in_names() {
  std::vector<std::string> names(networks::built_ins().size());
  std::ranges::transform(networks::built_ins(), names.begin(), &networks::BuiltIn::name);
  return join(names);
}

fs::path example_folder() {
  const fs::path prefix = plugin_folder().parent_path().parent_path();
  fs::path folder = prefix / "share/tandem" / kExampleNetwork;
  if (!fs::is_directory(folder))
    fail("{} is missing; it is installed with this program, and holds the trained {}",
         folder.string(), kExampleNetwork);
  return folder;
}

}  // namespace tandem::app
