#include "loaded_model.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "common/json.hpp"
#include "graph/source.hpp"
#include "io/classes.hpp"
#include "runtime/internals.hpp"

namespace tandem::app {
namespace {

Json dimension_json(const TensorInfo& port, std::size_t axis, const graph::DimensionNames& names) {
  if (port.shape[axis] != graph::kOpen) return port.shape[axis];
  const auto declared = names.find(port.name);
  if (declared == names.end() || declared->second.size() != port.shape.size()) return {};
  const std::string& name = declared->second[axis];
  return name.empty() ? Json() : Json(name);
}

Json ports_json(const std::vector<TensorInfo>& ports, const graph::DimensionNames& names = {}) {
  Json::Array entries;
  for (const TensorInfo& port : ports) {
    Json::Array shape;
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis)
      shape.push_back(dimension_json(port, axis, names));
    entries.emplace_back(Json::Object{{"name", port.name},
                                      {"type", std::string(to_string(port.type))},
                                      {"shape", shape},
                                      {"scale", port.scale},
                                      {"zero_point", port.zero_point}});
  }
  return entries;
}

Json::Object describe_ports(const Network& network) {
  const auto& source = Internals::source(network);
  if (!source)
    return {{"inputs", ports_json(network.inputs())}, {"outputs", ports_json(network.outputs())}};

  // A file need not declare its outputs' types and ranks, which a built graph knows.
  std::vector<TensorInfo> outputs = network.outputs();
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    Shape& shape = outputs[index].shape;
    const Shape& in_file = source->outputs[index].shape;
    shape = graph::fits(shape, in_file) ? in_file : Shape(shape.size(), graph::kOpen);
  }
  return {{"inputs", ports_json(source->inputs, source->input_dimensions)},
          {"outputs", ports_json(outputs, source->output_dimensions)}};
}

}  // namespace

LoadedModel::LoadedModel(const ModelRequest& request, const Config& config)
    : source_(open_model(request)),
      model_(Runtime(config).load(source_.network)),
      ports_(json_text(describe_ports(source_.network))) {}

std::vector<std::string> LoadedModel::labels() const {
  if (!source_.labels) return {};
  return io::load_labels(*source_.labels, io::class_count(model_.outputs()[0].shape));
}

io::Preprocessing LoadedModel::preprocessing() const {
  return source_.preprocessing.value_or(io::Preprocessing{});
}

Tensor LoadedModel::read_picture(const std::filesystem::path& file,
                                 const io::Preprocessing& steps) const {
  if (model_.inputs().empty()) fail("the model has no input for a picture");
  TensorInfo input = model_.inputs()[0];
  if (input.shape.size() == 4) input.shape[0] = 1;
  if (std::ranges::count(input.shape, graph::kOpen) != 0) {
    fail("input '{}' leaves the picture's size open; give it in `shapes` when loading", input.name);
  }
  const io::Picture picture = io::load_picture(file);
  return in_context(file.string(), [&] { return io::picture_tensor(picture, steps, input); });
}

}  // namespace tandem::app
