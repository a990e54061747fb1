#include "model_source.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "import/input_names.hpp"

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

ModelSource open_file(const ModelRequest& request, const ArrayShapes& arrays) {
  if (request.weights)
    fail("--weights is for built-in networks, and {} holds its own", request.model);
  if (std::ranges::none_of(arrays, [](const auto& shape) { return shape.has_value(); }))
    return {Network::load(request.model, request.shapes)};
  return {Network::load(
      request.model, with_array_shapes(request.shapes, onnx_input_names(request.model), arrays))};
}

}  // namespace

ModelSource open_model(const ModelRequest& request, const ArrayShapes& array_shapes) {
  return open_file(request, array_shapes);
}

fs::path example_folder() {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / "share/tandem/lenet5";
}

}  // namespace tandem::app
