#include "networks/model_source.hpp"

#include <strings.h>

#include <algorithm>

#include "backends/library.hpp"
#include "base/fail.hpp"
#include "import/input_names.hpp"
#include "networks/built_in.hpp"

namespace tandem::app {
namespace {

namespace fs = std::filesystem;
using ArrayShapes = std::vector<std::optional<Shape>>;

InputShapes with_array_shapes(InputShapes shapes, const std::vector<std::string>& input_names,
                              const ArrayShapes& arrays) {
  for (std::size_t index = 0; index < std::min(arrays.size(), input_names.size()); ++index)
    if (arrays[index]) shapes.emplace(input_names[index], *arrays[index]);
  return shapes;
}

ModelSource open_built_in(const networks::BuiltIn& built_in, const ModelRequest& request,
                          const ArrayShapes& arrays) {
  std::optional<fs::path> weights = request.weights;
  if (!weights && built_in.name == kExampleNetwork) weights = example_folder();
  const InputShapes shapes = with_array_shapes(request.shapes, {networks::BuiltIn::kInput}, arrays);
  return {built_in.build(weights, shapes), built_in.preprocessing,
          weights ? built_in.labels(*weights) : std::nullopt};
}

ModelSource open_file(const ModelRequest& request, const ArrayShapes& arrays) {
  std::error_code absent;
  if (request.model.find_first_of("./") == std::string::npos && !fs::exists(request.model, absent))
    fail("'{}' is neither a file nor a built-in network: {}", request.model, built_in_names());
  if (request.weights)
    fail("a folder of weights is for built-in networks, and {} holds its own", request.model);
  if (std::ranges::none_of(arrays, [](const auto& shape) { return shape.has_value(); }))
    return {Network::load(request.model, request.shapes)};
  return {Network::load(request.model,
                        with_array_shapes(request.shapes, input_names(request.model), arrays))};
}

}  // namespace

ModelSource open_model(const ModelRequest& request, const ArrayShapes& array_shapes) {
  const networks::BuiltIn* built_in = networks::find_built_in(request.model);
  return built_in != nullptr ? open_built_in(*built_in, request, array_shapes)
                             : open_file(request, array_shapes);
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
  const fs::path prefix = backends::installed_plugin_folder().parent_path().parent_path();
  fs::path folder = prefix / "share/tandem" / kExampleNetwork;
  if (!fs::is_directory(folder))
    fail("{} is missing; it is installed with this program, and holds the trained {}",
         folder.string(), kExampleNetwork);
  return folder;
}

}  // namespace tandem::app
