// Convolutions, pooling, resizing and matrix products.
#include <algorithm>
#include <cmath>
#include <tandem/sdk/resize.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/tflite/layer.hpp"
#include "graph/quantisation.hpp"

namespace tandem::tflite {
namespace {

/// Depthwise 1HWO weights as O1HW, and a transposed convolution's OHWI as IOHW.
const Ints kLastAxisFirst{3, 0, 1, 2};

/// Top, left, bottom and right, for an NHWC shape. SAME puts an odd pixel at the end.
Ints pads(const Layer& layer, const Shape& image, const Ints& window) {
  const Options& options = layer.options();
  if (options.padding != Padding::kSame && options.padding != Padding::kValid)
    layer.refuse(fmt::format("padding {} is neither SAME nor VALID", int(options.padding)));
  Ints sides(4);
  for (std::size_t axis = 0; axis < 2 && options.padding == Padding::kSame; ++axis) {
    const std::int64_t extent = image[1 + axis];
    const std::int64_t stride = options.strides[axis];
    if (stride < 1) layer.refuse(fmt::format("a stride is {}", stride));
    const std::int64_t last_start = (extent - 1) / stride * stride;
    const std::int64_t reach = (window[axis] - 1) * options.dilations[axis] + 1;
    const std::int64_t total = std::max<std::int64_t>(last_start + reach - extent, 0);
    sides[axis] = total / 2;
    sides[2 + axis] = total - total / 2;
  }
  return sides;
}

/// A product of floats with int8 weights. Each image, or each row of a matrix, is rounded to 8 bits
/// on a scale of its own, so that the passes can make the product one of integers.
ValueId add_on_dynamic_scale(Layer& layer, const std::string& op, ValueId x, ValueId weights,
                             const graph::Attributes& attributes) {
  const bool is_unsigned = layer.is_rectified(x);
  const graph::Grid whole{is_unsigned ? DataType::kUint8 : DataType::kInt8};
  std::vector<bool> within_member(layer.shape(x).size(), true);
  within_member[0] = false;
  const ValueId peak =
      layer.reduce("ReduceMax", is_unsigned ? x : layer.add("Abs", {x}), within_member);
  const ValueId step =
      layer.one_if_zero(layer.scale(peak, 1 / static_cast<float>(whole.highest())));
  const ValueId bytes =
      layer.add("Quantize", {layer.add("Div", {x, step})}, whole.quantize_attributes());
  const ValueId steps = layer.add("Dequantize", {bytes}, whole.dequantize_attributes());
  return layer.add("Mul", {layer.add(op, {steps, weights}, attributes), step});
}

ValueId add_with_bias(Layer& layer, const std::string& op, std::vector<ValueId> inputs,
                      std::size_t bias_index, const graph::Attributes& attributes) {
  const bool is_hybrid = op != "ConvTranspose" && layer.is_quantised(1) && !layer.is_quantised(0);
  if (layer.has_input(bias_index)) {
    const Placed bias = layer.input(bias_index);
    Shape shape{std::int64_t(element_count(bias.shape))};
    if (is_hybrid && op == "Conv") shape.resize(3, 1);
    inputs.push_back(layer.dense(bias.reshaped(shape)));
  }
  if (!is_hybrid) return layer.add(op, std::move(inputs), attributes);
  const ValueId product = add_on_dynamic_scale(layer, op, inputs[0], inputs[1], attributes);
  return inputs.size() == 2 ? product : layer.add("Add", {product, inputs[2]});
}

void convolution(Layer& layer, const Ints& weight_order) {
  const Placed x = layer.input_of_rank(0, 4);
  const Placed weights = layer.input_of_rank(1, 4);
  const std::int64_t channels_a_group = std::max<std::int64_t>(weights.shape[weight_order[1]], 1);
  const ValueId y = add_with_bias(
      layer, "Conv", {layer.arranged(x, kChannelsFirst), layer.arranged(weights, weight_order)}, 2,
      {{"strides", layer.options().strides},
       {"dilations", layer.options().dilations},
       {"pads", pads(layer, x.shape, {weights.shape[1], weights.shape[2]})},
       {"group", x.shape[3] / channels_a_group}});
  layer.set_output(layer.placed(y, kChannelsFirst));
}

void transposed_convolution(Layer& layer) {
  const Shape wanted = layer.integers(0, 4);
  const Placed weights = layer.input_of_rank(1, 4);
  const Placed x = layer.input_of_rank(2, 4);
  const Ints window{weights.shape[1], weights.shape[2]};
  const Ints& strides = layer.options().strides;
  // The beginnings are those of the convolution that this one reverses.
  Ints sides = pads(layer, wanted, window);
  Ints extra(2);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t whole = (x.shape[1 + axis] - 1) * strides[axis] + window[axis];
    const std::int64_t surplus = whole - sides[axis] - wanted[1 + axis];
    sides[2 + axis] = std::max<std::int64_t>(surplus, 0);
    extra[axis] = std::max<std::int64_t>(-surplus, 0);
  }
  const ValueId y =
      add_with_bias(layer, "ConvTranspose",
                    {layer.arranged(x, kChannelsFirst), layer.arranged(weights, kLastAxisFirst)}, 3,
                    {{"strides", strides}, {"pads", sides}, {"output_padding", extra}});
  layer.set_output(layer.placed(y, kChannelsFirst));
}

Placed pool(Layer& layer, const std::string& op, const Placed& x) {
  const Options& options = layer.options();
  return layer.placed(layer.add(op, {layer.arranged(x, kChannelsFirst)},
                                {{"kernel_shape", options.window},
                                 {"strides", options.strides},
                                 {"pads", pads(layer, x.shape, options.window)}}),
                      kChannelsFirst);
}

void l2_pool(Layer& layer) {
  const Placed x = layer.input_of_rank(0, 4);
  layer.set_output(layer.unary("Sqrt", pool(layer, "AveragePool", layer.broadcast("Mul", {x, x}))));
}

void local_response_normalisation(Layer& layer) {
  const Options& options = layer.options();
  const std::int64_t size = 2 * options.radius + 1;
  // Core's alpha multiplies the window's mean, and TFLite's its sum.
  const ValueId y = layer.add("LRN", {layer.arranged(layer.input_of_rank(0, 4), kChannelsFirst)},
                              {{"size", size},
                               {"alpha", options.alpha * static_cast<float>(size)},
                               {"beta", options.beta},
                               {"bias", options.bias}});
  layer.set_output(layer.placed(y, kChannelsFirst));
}

std::string transformation(const Options& options) {
  return options.align_corners ? "align_corners" : options.half_pixel ? "half_pixel" : "asymmetric";
}

std::string rounding(const Options& options) {
  return options.align_corners || options.half_pixel ? "round_prefer_ceil" : "floor";
}

/// The pixels that LiteRT takes: it finds them in float32.
Ints nearest_pixels(const Options& options, std::int64_t from, std::int64_t to) {
  const int corner = options.align_corners && to > 1 ? 1 : 0;
  const float scale = static_cast<float>(from - corner) / static_cast<float>(to - corner);
  Ints pixels(to);
  for (std::int64_t i = 0; i < to; ++i) {
    const float place = (static_cast<float>(i) + (options.half_pixel ? 0.5F : 0)) * scale;
    pixels[i] = std::min<std::int64_t>(options.align_corners ? std::round(place) : place, from - 1);
  }
  return pixels;
}

void resize(Layer& layer, const std::string& mode) {
  const Options& options = layer.options();
  if (options.align_corners && options.half_pixel)
    layer.refuse("it sets both align_corners and half_pixel_centers");
  const Placed x = layer.input_of_rank(0, 4);
  const Ints sizes = layer.integers(1, 2);
  if (element_count({x.shape[0], sizes[0], sizes[1], x.shape[3]}) == 0)
    layer.refuse("its output would be empty");

  // At a few sizes, float32 falls on the other side of a pixel's edge from core's exact arithmetic.
  const auto picks_alike = [&](std::size_t axis) {
    return std::ranges::equal(nearest_pixels(options, x.shape[1 + axis], sizes[axis]),
                              sdk::resize_taps(x.shape[1 + axis], sizes[axis], mode,
                                               transformation(options), rounding(options)),
                              {}, {}, &sdk::ResizeTap::first);
  };
  if (mode == "nearest" &&
      !(layer.type(x) == DataType::kFloat32 && picks_alike(0) && picks_alike(1))) {
    const Placed rows = layer.pick(x, 1, nearest_pixels(options, x.shape[1], sizes[0]));
    return layer.set_output(layer.pick(rows, 2, nearest_pixels(options, x.shape[2], sizes[1])));
  }
  graph::Attributes attributes{{"sizes", sizes},
                               {"mode", mode},
                               {"coordinate_transformation_mode", transformation(options)}};
  if (mode == "nearest") attributes["nearest_mode"] = rounding(options);
  const ValueId y =
      layer.add("Resize", {layer.as_float(layer.arranged(x, kChannelsFirst))}, attributes);
  layer.set_output(layer.placed(layer.cast_to_nearest(y, layer.type(x)), kChannelsFirst));
}

/// If each row of `matrix` is in one piece but shuffled, as a flattened NCHW image is, shuffles the
/// columns of the weights likewise, so that the rows can be read as they lie.
void fold_flatten(Layer& layer, Placed& matrix, Placed& weights) {
  const Shape view = matrix.view;
  std::int64_t first = std::ssize(view);
  std::int64_t features = 1;
  while (first > 0 && features < matrix.shape[1]) features *= view[--first];
  if (features != matrix.shape[1] || !layer.is_constant(weights)) return;

  Ints rows_first = dense_order(first);
  Ints weight_order{0};
  for (const std::int64_t axis : matrix.order) {
    if (axis < first) continue;
    rows_first.push_back(axis);
    weight_order.push_back(axis - first + 1);
  }
  if (significant(rows_first, view) != significant(matrix.order, view)) return;
  Shape unfolded(view.begin() + first, view.end());
  unfolded.insert(unfolded.begin(), weights.shape[0]);
  weights = Placed::dense(layer.arranged(weights.reshaped(unfolded), weight_order), weights.shape);
  matrix = Placed::dense(matrix.value, matrix.shape);
}

void fully_connected(Layer& layer) {
  if (layer.options().shuffled_weights) layer.refuse("shuffled weights are not supported");
  const Placed x = layer.input();
  Placed weights = layer.input_of_rank(1, 2);
  const std::int64_t features = weights.shape[1];
  const std::int64_t elements = element_count(x.shape);
  const bool along_last_axis = x.rank() > 0 && x.shape.back() == features;
  if (features == 0 || elements % features != 0 ||
      (layer.options().keep_dims && !along_last_axis)) {
    layer.refuse(fmt::format("weights {} do not fit the input {}", to_string(weights.shape),
                             to_string(x.shape)));
  }
  Shape result = layer.options().keep_dims ? x.shape : Shape{elements / features, 0};
  result.back() = weights.shape[0];

  Placed matrix = x.reshaped({elements / features, features});
  fold_flatten(layer, matrix, weights);
  const ValueId y = add_with_bias(layer, "Gemm", {layer.dense(matrix), layer.dense(weights)}, 2,
                                  {{"transB", std::int64_t{1}}});
  layer.set_output(Placed::dense(y, result));
}

void batch_matrix_product(Layer& layer) {
  const auto operand = [&](std::size_t index, bool transposed) {
    const Placed tensor = layer.input(index);
    Ints order = dense_order(tensor.rank());
    if (transposed && order.size() >= 2) std::iter_swap(order.rbegin(), order.rbegin() + 1);
    return layer.arranged(tensor, order);
  };
  const ValueId y = layer.add(
      "MatMul", {operand(0, layer.options().transpose_a), operand(1, layer.options().transpose_b)});
  layer.set_output(Placed::dense(y, layer.shape(y)));
}

}  // namespace

void add_window_lowerings(Lowerings& table) {
  const auto pooling = [](const char* op) {
    return [=](Layer& layer) { layer.set_output(pool(layer, op, layer.input_of_rank(0, 4))); };
  };
  table["CONV_2D"] = [](Layer& layer) { convolution(layer, kChannelsFirst); };
  table["DEPTHWISE_CONV_2D"] = [](Layer& layer) { convolution(layer, kLastAxisFirst); };
  table["TRANSPOSE_CONV"] = transposed_convolution;
  table["AVERAGE_POOL_2D"] = pooling("AveragePool");
  table["MAX_POOL_2D"] = pooling("MaxPool");
  table["L2_POOL_2D"] = l2_pool;
  table["LOCAL_RESPONSE_NORMALIZATION"] = local_response_normalisation;
  table["RESIZE_BILINEAR"] = [](Layer& layer) { resize(layer, "linear"); };
  table["RESIZE_NEAREST_NEIGHBOR"] = [](Layer& layer) { resize(layer, "nearest"); };
  table["FULLY_CONNECTED"] = fully_connected;
  table["BATCH_MATMUL"] = batch_matrix_product;
}

}  // namespace tandem::tflite
