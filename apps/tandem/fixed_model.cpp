#include "fixed_model.hpp"

#include <algorithm>
#include <tandem/npy.hpp>

#include "io/messages.hpp"
#include "tensor_files.hpp"

namespace tandem::app {
namespace {

void add_array_shapes(ModelRequest& request, const std::vector<std::string>& files) {
  if (std::ranges::none_of(files, is_array)) return;
  const auto is_allowed = [](std::int64_t size, std::int64_t asked) {
    return asked == size || asked == kOpenSize;
  };
  const std::vector<std::string> names = model_input_names(request);
  for (std::size_t index = 0; index < std::min(files.size(), names.size()); ++index) {
    if (!is_array(files[index])) continue;
    const Shape shape = load_npy(files[index]).shape();
    Shape& given = request.shapes.try_emplace(names[index], shape).first->second;
    if (!std::ranges::equal(shape, given, is_allowed)) {
      fail("{} has the shape {}, but --shape gives input '{}' the shape {}", files[index],
           to_string(shape), names[index], to_string(given));
    }
    given = shape;
  }
}

std::map<std::string, Tensor> read_arrays(const Network& network, const InputShapes& shapes,
                                          const std::vector<std::string>& files) {
  std::vector<TensorInfo> inputs = network.inputs();
  std::map<std::string, Tensor> values;
  for (std::size_t index = 0; index < files.size(); ++index) {
    if (!is_array(files[index])) continue;
    TensorInfo& input = inputs[index];
    input.shape = shapes.at(input.name);
    values.emplace(input.name, read_array(files[index], input));
  }
  return values;
}

/// A picture keeps its own height and width where the input leaves those open.
void add_picture_shapes(ModelRequest& request, const Network& network,
                        const std::vector<std::string>& files) {
  const std::vector<TensorInfo> inputs = network.inputs();
  for (std::size_t index = 0; index < files.size(); ++index) {
    Shape shape = inputs[index].shape;
    if (is_array(files[index]) || shape.size() != 4 || request.shapes.contains(inputs[index].name))
      continue;
    const std::size_t height = shape[1] == 1 || shape[1] == 3 ? 2 : 1;
    if (shape[height] != kOpenSize && shape[height + 1] != kOpenSize) continue;
    const io::Picture picture = io::load_picture(files[index]);
    if (shape[height] == kOpenSize) shape[height] = picture.height;
    if (shape[height + 1] == kOpenSize) shape[height + 1] = picture.width;
    log_info(fmt::format("{} keeps its size of {}x{} pixels; --dim or --shape gives another",
                         files[index], shape[height + 1], shape[height]));
    request.shapes[inputs[index].name] = shape;
  }
}

}  // namespace

ModelSource open_fixed_model(const ModelRequest& given, const Config& config,
                             const std::vector<std::string>& files) {
  ModelRequest request = with_dimensions_of(config, given);
  add_array_shapes(request, files);
  ModelSource model = open_model(request);
  if (!files.empty()) require_file_for_each(model.network, files);
  if (!model.network.is_open()) return model;

  const std::size_t known = request.shapes.size();
  add_picture_shapes(request, model.network, files);
  if (request.shapes.size() != known) model = open_model(request);
  model.network = model.network.fixed_for(read_arrays(model.network, request.shapes, files));
  return model;
}

ModelSource open_typical_model(const ModelRequest& given, const Config& config,
                               const std::vector<std::string>& files) {
  if (!files.empty()) return open_fixed_model(given, config, files);
  ModelRequest request = with_dimensions_of(config, given);
  ModelSource model = open_model(request);
  if (!model.network.is_open()) return model;

  request.shapes = model.network.typical_shapes();
  const auto is_typical = [&](const TensorInfo& input) {
    return input.shape == request.shapes.at(input.name);
  };
  if (std::ranges::all_of(model.network.inputs(), is_typical)) return model;
  const auto& [name, shape] = *request.shapes.begin();
  log_info(
      fmt::format("the model has open dimensions, and is run with '{}' at {}; --dim or --shape "
                  "gives other sizes",
                  name, to_string(shape)));
  model = open_model(request);
  if (model.network.is_open()) model.network = model.network.fixed_for({});
  return model;
}

}  // namespace tandem::app
