// Convolutions, pooling, resizing and matrix products.
#include <algorithm>
#include <cmath>
#include <tandem/sdk/resize.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/block_weights.hpp"
#include "formats/positions.hpp"
#include "formats/tflite/layer.hpp"
#include "graph/quantisation.hpp"
#include "graph/shape_rules.hpp"

namespace tandem::tflite {
namespace {

/// Top, left, bottom and right, for an NHWC shape. SAME puts an odd pixel at the end.
Dims pads(const TfliteLayer& layer, const Dims& image, const Dims& window) {
  const Options& options = layer.options();
  if (options.padding != Padding::kSame && options.padding != Padding::kValid)
    layer.refuse(fmt::format("padding {} is neither SAME nor VALID", int(options.padding)));
  Dims sides(4);
  for (std::size_t axis = 0; axis < 2 && options.padding == Padding::kSame; ++axis) {
    const std::int64_t stride = options.strides[axis];
    if (stride < 1) layer.refuse(fmt::format("a stride is {}", stride));
    const Dim reach = (window[axis] - 1) * options.dilations[axis] + 1;
    const Dim total = graph::rules::same_padding(image[1 + axis], reach, stride);
    sides[axis] = total / 2;
    sides[2 + axis] = total - total / 2;
  }
  return sides;
}

/// A product of floats with int8 weights. Each image, or each row of a matrix, is rounded to 8 bits
/// on a scale of its own, so that the passes can make the product one of integers.
ValueId add_on_dynamic_scale(TfliteLayer& layer, const std::string& op, ValueId x, ValueId weights,
                             const graph::Attributes& attributes) {
  const bool is_unsigned = layer.is_rectified(x);
  const graph::Grid whole{is_unsigned ? DataType::kUint8 : DataType::kInt8};
  std::vector<bool> within_member(layer.dims(x).size(), true);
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

ValueId add_with_bias(TfliteLayer& layer, const std::string& op, std::vector<ValueId> inputs,
                      std::size_t bias_index, const graph::Attributes& attributes) {
  const bool is_hybrid = op != "ConvTranspose" && layer.is_quantised(1) && !layer.is_quantised(0);
  if (layer.has_input(bias_index)) {
    const Placed bias = layer.input(bias_index);
    Dims shape{bias.shape.count()};
    if (is_hybrid && op == "Conv") shape.resize(3, 1);
    inputs.push_back(layer.dense(bias.reshaped(shape)));
  }
  if (!is_hybrid) return layer.add(op, std::move(inputs), attributes);
  const ValueId product = add_on_dynamic_scale(layer, op, inputs[0], inputs[1], attributes);
  return inputs.size() == 2 ? product : layer.add("Add", {product, inputs[2]});
}

/// `weights` is OIHW.
Placed convolved(TfliteLayer& layer, const Placed& x, ValueId weights) {
  const Dims kernel = layer.dims(weights);
  const ValueId y =
      add_with_bias(layer, "Conv", {layer.arranged(x, kChannelsFirst), weights}, 2,
                    {{"strides", layer.options().strides},
                     {"dilations", layer.options().dilations},
                     {"pads", pads(layer, x.shape, axes_of(kernel, 2))},
                     {"group", x.shape[3].pin() / std::max<std::int64_t>(kernel[1].pin(), 1)}});
  return layer.placed(y, kChannelsFirst);
}

void convolution(TfliteLayer& layer, const Ints& weight_order) {
  const Placed x = layer.input_of_rank(0, 4);
  layer.set_output(convolved(layer, x, layer.arranged(layer.input_of_rank(1, 4), weight_order)));
}

/// `weights` is IOHW, and `wanted` the result's NHWC shape.
Placed deconvolved(TfliteLayer& layer, const Placed& x, ValueId weights, const Dims& wanted) {
  const Dims window = axes_of(layer.dims(weights), 2);
  const Ints& strides = layer.options().strides;
  const Ints& dilations = layer.options().dilations;
  // The beginnings are those of the convolution that this one reverses.
  Dims sides = pads(layer, wanted, window);
  Dims extra(2);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Dim whole =
        (x.shape[1 + axis] - 1) * strides[axis] + (window[axis] - 1) * dilations[axis] + 1;
    const Dim surplus = whole - sides[axis] - wanted[1 + axis];
    sides[2 + axis] = max(surplus, 0);
    extra[axis] = max(-surplus, 0);
  }
  const ValueId y = add_with_bias(
      layer, "ConvTranspose", {layer.arranged(x, kChannelsFirst), weights}, 3,
      {{"strides", strides}, {"dilations", dilations}, {"pads", sides}, {"output_padding", extra}});
  return layer.placed(y, kChannelsFirst);
}

void transposed_convolution(TfliteLayer& layer) {
  const Dims wanted = layer.sizes_input(0, 4);
  const ValueId weights = layer.arranged(layer.input_of_rank(1, 4), kLastAxisFirst);
  layer.set_output(deconvolved(layer, layer.input_of_rank(2, 4), weights, wanted));
}

/// A 3-D convolution's window along the depth of NDHWC. Its planes become a batch of images, in
/// which the planes under one window are joined along the channels.
struct DepthWindow {
  DepthWindow(const TfliteLayer& layer, const Term& weights)
      : taps(weights.dim(0).pin()),
        stride(layer.options().stride_z),
        dilation(layer.options().dilation_z),
        reach((taps - 1) * dilation + 1),
        is_same(layer.options().padding == Padding::kSame) {
    constexpr std::int64_t kMostTaps = 256;
    if (taps < 1 || taps > kMostTaps || stride < 1 || dilation < 1)
      layer.refuse(fmt::format("its depth needs positive steps and 1 to {} weights", kMostTaps));
  }

  Dim padding(const Dim& depth) const {
    return is_same ? graph::rules::same_padding(depth, reach, stride) : 0;
  }

  Placed images(const Term& volume, const Dim& count, std::int64_t step) const {
    Term planes = volume.slice(1, 0, count, step);
    for (std::int64_t tap = 1; tap < taps; ++tap)
      planes = planes.concat(4, volume.slice(1, tap * dilation, count, step));
    return Placed::dense(planes.id(), joined({volume.dim(0) * count}, axes_of(planes.dims(), 2)));
  }

  std::int64_t taps;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t reach;
  bool is_same;
};

void volume_convolution(TfliteLayer& layer) {
  const Term x = layer.term(0, 5);
  const Term weights = layer.term(1, 5);
  const Dims s = weights.dims();  // DHWIO
  const DepthWindow depth(layer, weights);
  const Dim padding = depth.padding(x.dim(1));
  if (x.dim(4) != s[3] || x.dim(1) + padding < depth.reach)
    layer.refuse("its weights do not fit its input");
  const Dim count = (x.dim(1) + padding - depth.reach) / depth.stride + 1;
  const Placed y = convolved(
      layer, depth.images(x.pad(1, padding / 2, padding - padding / 2), count, depth.stride),
      weights.transpose({4, 0, 3, 1, 2}).reshape({s[4], s[0] * s[3], s[1], s[2]}).id());
  layer.set_output(y.reshaped(joined({x.dim(0), count}, axes_of(y.shape, 1))));
}

/// Along the depth, it is a convolution with reversed weights of planes with zeros between them.
void transposed_volume_convolution(TfliteLayer& layer) {
  const Dims wanted = layer.sizes_input(0, 5);
  const Term weights = layer.term(1, 5);
  const Dims s = weights.dims();  // DHWOI
  const DepthWindow depth(layer, weights);
  const Term given = layer.term(2, 5);
  const Term x = spaced(given, 1, depth.stride, given.number(0));
  const Dim before = depth.reach - 1 - depth.padding(wanted[1]) / 2;
  const Dim after = max(wanted[1] + depth.reach - 1 - before - x.dim(1), 0);
  const Term reversed = weights.slice(0, s[0] - 1, s[0], -1).transpose({0, 4, 3, 1, 2});
  const Placed y =
      deconvolved(layer, depth.images(x.pad(1, before, after), wanted[1], 1),
                  reversed.reshape({s[0] * s[4], s[3], s[1], s[2]}).id(), axes_of(wanted, 1));
  layer.set_output(y.reshaped(wanted));
}

Placed pool(TfliteLayer& layer, const std::string& op, const Placed& x) {
  const Options& options = layer.options();
  return layer.placed(layer.add(op, {layer.arranged(x, kChannelsFirst)},
                                {{"kernel_shape", options.window},
                                 {"strides", options.strides},
                                 {"pads", pads(layer, x.shape, options.window)}}),
                      kChannelsFirst);
}

void l2_pool(TfliteLayer& layer) {
  const Placed x = layer.input_of_rank(0, 4);
  layer.set_output(layer.unary("Sqrt", pool(layer, "AveragePool", layer.broadcast("Mul", {x, x}))));
}

void local_response_normalisation(TfliteLayer& layer) {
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

/// At a few sizes, float32 falls on the other side of a pixel's edge from core's exact arithmetic.
/// This is 1 for the others.
Dim picks_alike(const Options& options, const Dim& from, const Dim& to) {
  for (std::int64_t factor = 1; factor <= 64 && !options.align_corners; factor *= 2)
    if (surely_equal(from * factor, to)) return 1;
  const auto compare = [options](std::span<const std::int64_t> sizes) {
    const auto [least, most] = std::minmax(sizes[0], sizes[1]);
    return least >= 1 && most <= 1 << 24 &&
           std::ranges::equal(nearest_pixels(options, sizes[0], sizes[1]),
                              sdk::resize_taps(sizes[0], sizes[1], "nearest",
                                               transformation(options), rounding(options)),
                              {}, {}, &sdk::ResizeTap::first);
  };
  return Dim::apply("picks_alike_" + transformation(options), {from, to}, compare);
}

Placed pick_nearest(TfliteLayer& layer, const Placed& x, std::int64_t axis, const Dim& size) {
  const auto fill = [options = layer.options()](std::span<const std::int64_t> from,
                                                std::span<std::int32_t> pixels) {
    std::ranges::copy(nearest_pixels(options, from[0], std::ssize(pixels)), pixels.begin());
  };
  return layer.pick(x, axis, layer.generated<std::int32_t>({size}, {x.shape[axis]}, fill));
}

void resize(TfliteLayer& layer, const std::string& mode) {
  const Options& options = layer.options();
  if (options.align_corners && options.half_pixel)
    layer.refuse("it sets both align_corners and half_pixel_centers");
  const Placed x = layer.input_of_rank(0, 4);
  const Dims sizes = layer.sizes_input(1, 2);
  Dims{x.shape[0], sizes[0], sizes[1], x.shape[3]}.count();  // Checks the limits.
  if (Dims{x.shape[1], x.shape[2], sizes[0], sizes[1]}.has_zero())
    layer.refuse("its picture would be empty");
  Dim is_alike = 1;
  for (std::size_t axis = 0; axis < 2 && mode == "nearest"; ++axis)
    is_alike *= picks_alike(options, x.shape[1 + axis], sizes[axis]);
  // Picking is right for all sizes, and needs no guard.
  if (mode == "nearest" &&
      (layer.type(x) != DataType::kFloat32 || is_alike.sample() == 0 || is_alike != 1))
    return layer.set_output(pick_nearest(layer, pick_nearest(layer, x, 1, sizes[0]), 2, sizes[1]));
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
void fold_flatten(TfliteLayer& layer, Placed& matrix, Placed& weights) {
  const Dims view = matrix.view;
  std::int64_t first = std::ssize(view);
  Dim features = 1;
  while (first > 0 && features.sample() < matrix.shape[1].sample()) features *= view[--first];
  if (!surely_equal(features, matrix.shape[1]) || !layer.is_constant(weights)) return;

  Ints rows_first = dense_order(first);
  Ints weight_order{0};
  for (const std::int64_t axis : matrix.order) {
    if (axis < first) continue;
    rows_first.push_back(axis);
    weight_order.push_back(axis - first + 1);
  }
  if (significant(rows_first, view) != significant(matrix.order, view)) return;
  Dims unfolded(view.begin() + first, view.end());
  unfolded.insert(unfolded.begin(), weights.shape[0]);
  weights = Placed::dense(layer.arranged(weights.reshaped(unfolded), weight_order), weights.shape);
  matrix = Placed::dense(matrix.value, matrix.shape);
}

void fully_connected(TfliteLayer& layer) {
  if (layer.options().shuffled_weights) layer.refuse("shuffled weights are not supported");
  const Placed x = layer.input();
  Placed weights = layer.input_of_rank(1, 2);
  const std::int64_t features = weights.shape[1].pin();
  const Dim elements = x.shape.count();
  const auto is_along_last_axis = [&] { return x.rank() > 0 && x.shape.back() == features; };
  if (features == 0 || elements % features != 0 ||
      (layer.options().keep_dims && !is_along_last_axis())) {
    layer.refuse(fmt::format("weights {} do not fit the input {}", to_string(weights.shape),
                             to_string(x.shape)));
  }
  Dims result = layer.options().keep_dims ? x.shape : Dims{elements / features, 0};
  result.back() = weights.shape[0];

  Placed matrix = x.reshaped({elements / features, features});
  if (const BlockWeights* blocks = layer.blocks(1)) {
    // LiteRT rounds the input to 8 bits too.
    const Term y(layer, blocks->multiply(layer, layer.dense(matrix), true));
    return layer.set_output(
        Placed::dense((layer.has_input(2) ? y + layer.term(2) : y).id(), result));
  }
  fold_flatten(layer, matrix, weights);
  const ValueId y = add_with_bias(layer, "Gemm", {layer.dense(matrix), layer.dense(weights)}, 2,
                                  {{"transB", std::int64_t{1}}});
  layer.set_output(Placed::dense(y, result));
}

void batch_matrix_product(TfliteLayer& layer) {
  const auto operand = [&](std::size_t index, bool transposed) {
    const Placed tensor = layer.input(index);
    Ints order = dense_order(tensor.rank());
    if (transposed && order.size() >= 2) std::iter_swap(order.rbegin(), order.rbegin() + 1);
    return layer.arranged(tensor, order);
  };
  const ValueId y = layer.add(
      "MatMul", {operand(0, layer.options().transpose_a), operand(1, layer.options().transpose_b)});
  layer.set_output(Placed::dense(y, layer.dims(y)));
}

}  // namespace

void add_window_lowerings(Lowerings& table) {
  const auto pooling = [](const char* op) {
    return
        [=](TfliteLayer& layer) { layer.set_output(pool(layer, op, layer.input_of_rank(0, 4))); };
  };
  table["CONV_2D"] = [](TfliteLayer& layer) { convolution(layer, kChannelsFirst); };
  table["DEPTHWISE_CONV_2D"] = [](TfliteLayer& layer) { convolution(layer, kLastAxisFirst); };
  table["TRANSPOSE_CONV"] = transposed_convolution;
  table["CONV_3D"] = volume_convolution;
  table["CONV_3D_TRANSPOSE"] = transposed_volume_convolution;
  table["AVERAGE_POOL_2D"] = pooling("AveragePool");
  table["MAX_POOL_2D"] = pooling("MaxPool");
  table["L2_POOL_2D"] = l2_pool;
  table["LOCAL_RESPONSE_NORMALIZATION"] = local_response_normalisation;
  table["RESIZE_BILINEAR"] = [](TfliteLayer& layer) { resize(layer, "linear"); };
  table["RESIZE_NEAREST_NEIGHBOR"] = [](TfliteLayer& layer) { resize(layer, "nearest"); };
  table["FULLY_CONNECTED"] = fully_connected;
  table["BATCH_MATMUL"] = batch_matrix_product;
}

}  // namespace tandem::tflite
