#include "options.hpp"

#include <algorithm>
#include <cmath>

#include "io/messages.hpp"

namespace tandem::app {
namespace {

void add_shape(const std::string& text, InputShapes& shapes) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0)
    fail("expected an input's name and shape, as in 'input=1x3x224x224', but found '{}'", text);
  const std::string dimensions = text.substr(equals + 1);
  Shape shape;
  for (const std::string& size :
       split(dimensions, dimensions.find(',') == std::string::npos ? 'x' : ',')) {
    parse_value(size, shape);
    if (shape.back() < 1 && shape.back() != kOpenSize)
      fail("every size must be 1 or more, or -1 to leave it open, but found '{}'", text);
  }
  shapes[text.substr(0, equals)] = shape;
}

void add_dimension(const std::string& text, Dimensions& dimensions) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0)
    fail("expected NAME=N or NAME=MIN..MAX, as in 'sequence=1..512', but found '{}'", text);
  const std::string sizes = text.substr(equals + 1);
  const std::size_t dots = sizes.find("..");
  DimensionRange& range = dimensions[text.substr(0, equals)];
  parse_value(sizes.substr(0, dots), range.min);
  parse_value(dots == std::string::npos ? sizes : sizes.substr(dots + 2), range.max);
  if (range.min < 0 || range.max < range.min)
    fail("expected sizes from 0 up, with the smaller first, but found '{}'", text);
}

void add_names(const std::string& text, std::vector<std::string>& names) {
  for (std::string& name : split(text, ',')) {
    if (name.empty()) fail("expected names with commas between, but found '{}'", text);
    names.push_back(std::move(name));
  }
}

/// "0.5" or "1/255".
float parse_fraction(const std::string& text) {
  std::vector<double> terms;
  for (const std::string& term : split(text, '/')) parse_value(term, terms);
  const double value = terms.size() == 2 ? terms[0] / terms[1] : terms[0];
  if (terms.size() > 2 || !std::isfinite(static_cast<float>(value)))
    fail("expected a number or a fraction, but found '{}'", text);
  return static_cast<float>(value);
}

std::array<float, 3> parse_channels(const std::string& text) {
  const std::vector<std::string> parts = split(text, ',');
  if (parts.size() != 1 && parts.size() != 3)
    fail("expected one number, or three with commas between, but found '{}'", text);
  std::array<float, 3> values{};
  for (std::size_t channel = 0; channel < values.size(); ++channel)
    values[channel] = parse_fraction(parts[channel % parts.size()]);
  return values;
}

double parse_crop(const std::string& text) {
  if (text == "none") return 0;
  double share = 0;
  parse_value(text, share);
  if (share < 0.01 || share > 1)
    fail("expected a share from 0.01 to 1, such as 0.875, or 'none', but found '{}'", text);
  return share;
}

}  // namespace

void declare_model(Command& command, ModelRequest& request) {
  command.argument("MODEL", request.model, "A model file, or one of " + built_in_names());
  command.option("--weights", "DIR", request.weights,
                 "For a built-in network: the folder that holds cnn_data");
  command.handled_option(
      "--shape", "NAME=1x3x224x224",
      [&request](const std::string& text) { add_shape(text, request.shapes); },
      "Fix the open dimensions of an input (repeatable)");
  LoadOptions& options = request.options;
  command.handled_option(
      "--dim", "NAME=N|NAME=MIN..MAX",
      [&options](const std::string& text) { add_dimension(text, options.dimensions); },
      "Fix a named dimension in every input, or state its range (repeatable)");
  command.handled_option(
      "--inputs", "NAME,...",
      [&options](const std::string& text) { add_names(text, options.inputs); },
      "Start the model at these tensors");
  command.handled_option(
      "--outputs", "NAME,...",
      [&options](const std::string& text) { add_names(text, options.outputs); },
      "End the model at these tensors");
  command.option("--signature", "NAME", options.signature, "Run this function of a TFLite file");
}

void CommonOptions::declare(Command& command) {
  command.heading("Options");
  command.flag("--json", json, "Print the result as JSON");
  runtime.declare(command);
  runtime.declare_precision(command);
}

void PictureOptions::declare(Command& command) {
  command.heading("Pictures, which become (pixel - mean) * scale");
  command.handled_option(
      "--mean", "A[,B,C]", [this](const std::string& text) { mean = parse_channels(text); },
      "From 0 to 255, in the model's channel order");
  command.handled_option(
      "--scale", "A[,B,C]", [this](const std::string& text) { scale = parse_channels(text); },
      "A number, or a fraction such as 1/255");
  command.choice<std::optional<io::ChannelOrder>, io::ChannelOrder>(
      "--channel-order", order, {{"rgb", io::ChannelOrder::kRgb}, {"bgr", io::ChannelOrder::kBgr}},
      "The order that the model expects");
  command.handled_option(
      "--crop", "SHARE|none", [this](const std::string& text) { crop = parse_crop(text); },
      "Keep this share of the shorter side, or stretch the whole picture");
  command.choice<std::optional<io::Filter>, io::Filter>(
      "--filter", filter, {{"bilinear", io::Filter::kBilinear}, {"bicubic", io::Filter::kBicubic}},
      "How to resize");
}

io::Preprocessing PictureOptions::over(const ModelSource& source) const {
  // The user's normalisation replaces the file's as a whole.
  const auto& own =
      mean || scale || source.preprocessing ? source.preprocessing : source.metadata.preprocessing;
  if (!own && !mean && !scale && !order)
    log_info(
        "pictures go in as RGB from 0 to 255; --mean, --scale and --channel-order change that");
  if (mean && std::ranges::all_of(*mean, [](float value) { return value > 0 && value < 1; }))
    log_warning("--mean is on a scale of 0 to 255: multiply one meant for 0 to 1 by 255");

  io::Preprocessing preprocessing = own.value_or(io::Preprocessing{});
  preprocessing.mean = mean.value_or(preprocessing.mean);
  preprocessing.scale = scale.value_or(preprocessing.scale);
  preprocessing.order = order.value_or(preprocessing.order);
  preprocessing.filter = filter.value_or(preprocessing.filter);
  if (crop) preprocessing.crop = *crop > 0 ? crop : std::nullopt;
  return preprocessing;
}

}  // namespace tandem::app
