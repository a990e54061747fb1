#include "loaded_model.hpp"

#include <algorithm>
#include <cmath>

#include "common/json.hpp"
#include "io/classes.hpp"
#include "io/messages.hpp"

namespace tandem::app {
namespace {

Json ports_json(const std::vector<TensorInfo>& ports, const Network& network,
                std::vector<Axis> (Network::*axes_of)(std::size_t) const) {
  Json::Array entries;
  for (const TensorInfo& port : ports) {
    Json::Array shape;
    for (const auto& [size, name] : (network.*axes_of)(entries.size()))
      shape.push_back(size >= 0 ? Json(size) : name.empty() ? Json() : Json(name));
    entries.emplace_back(Json::Object{{"name", port.name},
                                      {"type", std::string(to_string(port.type))},
                                      {"shape", shape},
                                      {"scale", port.scale},
                                      {"zero_point", port.zero_point}});
  }
  return entries;
}

std::optional<FrameMapping> take_frames(Network& network,
                                        const std::optional<FrameOptions>& frames) {
  if (!frames) return {};
  const FramedNetwork framed = with_frame_input(network, *frames);
  network = framed.network;
  return framed.mapping;
}

double byte_total(const std::vector<Tensor>& tensors) {
  double bytes = 1;
  for (const Tensor& tensor : tensors) bytes += static_cast<double>(tensor.bytes().size());
  return bytes;
}

}  // namespace

bool Pace::is_quick(const std::vector<Tensor>& inputs) const {
  return byte_total(inputs) <= quick_bytes_;
}

void Pace::record(const std::vector<Tensor>& inputs, double milliseconds) {
  // Short enough that a person who interrupts such a run does not notice waiting for it.
  constexpr double kQuickMs = 100;
  // The time is taken to grow with the square of the size, as attention's does.
  quick_bytes_ = byte_total(inputs) * std::sqrt(kQuickMs / std::max(milliseconds, 1.0));
}

LoadedModel::LoadedModel(const ModelRequest& request, const Config& config,
                         const std::optional<FrameOptions>& frames, const std::stop_token& stop)
    : config_(config),
      source_(open_model(with_dimensions_of(config, request))),
      frame_mapping_(take_frames(source_.network, frames)),
      runtime_(config),
      model_(runtime_.load(source_.network, stop)),
      ports_(json_text(
          {{"inputs", ports_json(model_.inputs(), network(), &Network::input_axes)},
           {"outputs", ports_json(model_.outputs(), network(), &Network::output_axes)}})) {}

std::vector<std::string> LoadedModel::labels() const {
  if (const auto& attached = source_.metadata.labels; !attached.empty())
    return attached.begin()->second;
  if (!source_.labels) return {};
  return io::load_labels(*source_.labels, io::class_count(model_.outputs()[0].shape));
}

io::Preprocessing LoadedModel::preprocessing() const {
  return source_.preprocessing.value_or(io::Preprocessing{});
}

Tensor LoadedModel::read_picture(const std::filesystem::path& file,
                                 const io::Preprocessing& steps) const {
  if (frame_mapping_) fail("the model takes frames, and prepares its picture by itself");
  if (model_.inputs().empty()) fail("the model has no input for a picture");
  TensorInfo input = model_.inputs()[0];
  if (input.shape.size() == 4) input.shape[0] = 1;
  if (std::ranges::count(input.shape, -1) != 0) {
    fail(
        "input '{}' leaves the picture's size open; give it in `shapes` or `dimensions` when "
        "loading",
        input.name);
  }
  const io::Picture picture = io::load_picture(file);
  return in_context(file.string(), [&] { return io::picture_tensor(picture, steps, input); });
}

}  // namespace tandem::app
