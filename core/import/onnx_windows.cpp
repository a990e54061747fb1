// Lowers ONNX's convolutions, pools and reductions to the two-dimensional core operators.
#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "import/onnx_layer.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

std::size_t spatial_rank(const Layer& layer, const Shape& input) {
  if (input.size() != 3 && input.size() != 4)
    layer.refuse(fmt::format("only 1-D and 2-D windows are supported, but its input is {}",
                             to_string(input)));
  return input.size() - 2;
}

/// A 1-D window slides along an image of one row.
ValueId as_image(Layer& layer, ValueId value) {
  Shape shape = layer.shape(value);
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return layer.reshape(value, shape);
}

ValueId from_image(Layer& layer, ValueId image, std::size_t axes) {
  Shape shape = layer.shape(image);
  if (axes == 1) shape.erase(shape.begin() + 2);
  return layer.reshape(image, shape);
}

Ints checked(const Layer& layer, std::string_view role, Ints values, std::size_t count,
             std::int64_t least) {
  if (values.size() != count)
    layer.refuse(fmt::format("'{}' has {} values, not {}", role, values.size(), count));
  for (const std::int64_t value : values)
    if (value < least || value > std::int64_t{kMaxElements})
      layer.refuse(fmt::format("'{}' cannot hold {}", role, value));
  return values;
}

/// `least` is also the default of each value.
Ints take_list(Layer& layer, std::string_view attribute, std::size_t count, std::int64_t least) {
  return checked(layer, attribute, layer.take<Ints>(attribute).value_or(Ints(count, least)), count,
                 least);
}

struct Window {
  Ints kernel, strides, dilations, pads;
  bool keeps_size = false;  ///< auto_pad has fixed the output's size.

  graph::Attributes attributes() const {
    return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }
};

/// As a two-dimensional window with explicit pads.
Window take_window(Layer& layer, const Shape& input, const Ints& kernel) {
  const std::size_t axes = spatial_rank(layer, input);
  Window window{checked(layer, "kernel_shape", kernel, axes, 1),
                take_list(layer, "strides", axes, 1), take_list(layer, "dilations", axes, 1),
                take_list(layer, "pads", 2 * axes, 0)};

  const std::string mode = layer.take<std::string>("auto_pad").value_or("NOTSET");
  window.keeps_size = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  if (window.keeps_size) {
    for (std::size_t axis = 0; axis < axes; ++axis) {
      const std::int64_t size = input[2 + axis];
      const std::int64_t last_start = (size - 1) / window.strides[axis] * window.strides[axis];
      const std::int64_t extent = (kernel[axis] - 1) * window.dilations[axis] + 1;
      const std::int64_t total = std::max<std::int64_t>(last_start + extent - size, 0);
      window.pads[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      window.pads[axes + axis] = total - window.pads[axis];
    }
  } else if (mode == "VALID") {
    std::ranges::fill(window.pads, 0);
  } else if (mode != "NOTSET" && !mode.empty()) {
    layer.refuse(fmt::format("'{}' is not an auto_pad mode", mode));
  }

  if (axes == 1) {
    for (Ints* list : {&window.kernel, &window.strides, &window.dilations})
      list->insert(list->begin(), 1);
    window.pads = {0, window.pads[0], 0, window.pads[1]};
  }
  return window;
}

std::int64_t product(const Shape& shape, std::size_t begin, std::size_t end) {
  return element_count(Shape(shape.begin() + begin, shape.begin() + end));
}

/// Pools over the marked axes, which keep a size of 1.
ValueId pool_axes(Layer& layer, const std::string& op, ValueId value,
                  const std::vector<bool>& reduced) {
  Shape shape = layer.shape(value);
  if (shape.size() == 4 && !reduced[0] && !reduced[1])
    return layer.add(
        op, {value},
        {{"kernel_shape", Ints{reduced[2] ? shape[2] : 1, reduced[3] ? shape[3] : 1}}});

  // Each run of neighbouring axes becomes the height of an image.
  for (std::size_t begin = 0, end = 0; begin < shape.size(); begin = end + 1) {
    end = std::find(reduced.begin() + begin, reduced.end(), false) - reduced.begin();
    const std::int64_t height = product(shape, begin, end);
    if (height == 1) continue;
    const ValueId image = layer.reshape(
        value, {1, product(shape, 0, begin), height, product(shape, end, shape.size())});
    value = layer.add(op, {image}, {{"kernel_shape", Ints{height, 1}}});
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
  }
  return layer.reshape(value, shape);
}

std::string pool_for(const Layer& layer) {
  return layer.op().find("Max") == std::string::npos ? "AveragePool" : "MaxPool";
}

}  // namespace

void lower_conv(Layer& layer) {
  const Shape input = layer.shape(layer.input(0));
  const Shape weights = layer.shape(layer.input(1));
  const std::size_t axes = spatial_rank(layer, input);
  if (weights.size() != input.size())
    layer.refuse(fmt::format("weights of {} do not suit an input of {}", to_string(weights),
                             to_string(input)));
  const Ints kernel(weights.begin() + 2, weights.end());
  if (layer.take<Ints>("kernel_shape").value_or(kernel) != kernel)
    layer.refuse(
        fmt::format("'kernel_shape' does not match its weights of {}", to_string(weights)));

  auto attributes = take_window(layer, input, kernel).attributes();
  attributes.merge(layer.take_rest());
  auto inputs = layer.inputs();
  for (const std::size_t i : {0, 1}) inputs[i] = as_image(layer, inputs[i]);
  layer.set_output(from_image(layer, layer.add("Conv", inputs, attributes), axes));
}

void lower_pool(Layer& layer) {
  const ValueId input = layer.input(0);
  const Shape shape = layer.shape(input);
  const Window window = take_window(layer, shape, layer.require<Ints>("kernel_shape"));
  layer.take_any("storage_order");  // Concerns only the indices, which are refused where read.

  auto attributes = window.attributes();
  attributes["kernel_shape"] = window.kernel;
  if (window.keeps_size) layer.take_any("ceil_mode");
  attributes.merge(layer.take_rest());
  const ValueId pooled = layer.add(layer.op(), {as_image(layer, input)}, attributes);
  layer.set_output(from_image(layer, pooled, shape.size() - 2));
}

void lower_global_pool(Layer& layer) {
  const ValueId input = layer.input(0);
  std::vector<bool> reduced(layer.shape(input).size(), true);
  if (reduced.size() < 3) layer.refuse("its input has no spatial axis");
  reduced[0] = reduced[1] = false;
  layer.set_output(pool_axes(layer, pool_for(layer), input, reduced));
}

void lower_reduction(Layer& layer) {
  const ValueId input = layer.input(0);
  const Shape shape = layer.shape(input);
  const Ints axes = layer.has_input(1) ? layer.integer_input(1, "axes")
                                       : layer.take<Ints>("axes").value_or(Ints());
  const bool keeps_axes = layer.take_int("keepdims", 1) != 0;
  const bool none_means_all = layer.take_int("noop_with_empty_axes", 0) == 0;

  std::vector<bool> reduced(shape.size(), axes.empty() && none_means_all);
  for (const std::int64_t axis : axes) reduced[layer.positive_axis(axis, std::ssize(shape))] = true;
  Shape result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (!reduced[axis] || keeps_axes) result.push_back(reduced[axis] ? 1 : shape[axis]);
  layer.set_output(layer.reshape(pool_axes(layer, pool_for(layer), input, reduced), result));
}

void lower_lrn(Layer& layer) {
  ValueId input = layer.input(0);
  const Shape shape = layer.shape(input);
  if (shape.size() > 2 && shape.size() != 4)
    input = layer.reshape(input, {shape[0], shape[1], 1, product(shape, 2, shape.size())});
  layer.set_output(layer.reshape(layer.add("LRN", {input}, layer.take_rest()), shape));
}

}  // namespace tandem::onnx
