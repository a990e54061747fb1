// Lowers ONNX's convolutions and pools to the two-dimensional core operators.
#include <algorithm>

#include "base/fail.hpp"
#include "formats/onnx/term.hpp"
#include "graph/shape_rules.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

std::size_t spatial_rank(const OnnxLayer& layer, const Dims& input) {
  if (input.size() < 3 || input.size() > 5)
    layer.refuse(fmt::format("only windows of 1 to 3 axes are supported, but its input is {}",
                             to_string(input)));
  return input.size() - 2;
}

/// A 1-D window slides along an image of one row.
ValueId as_image(OnnxLayer& layer, ValueId value) {
  Dims shape = layer.dims(value);
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return layer.reshape(value, shape);
}

ValueId from_image(OnnxLayer& layer, ValueId image, std::size_t axes) {
  Dims shape = layer.dims(image);
  if (axes == 1) shape.erase(shape.begin() + 2);
  return layer.reshape(image, shape);
}

Ints checked(const OnnxLayer& layer, std::string_view role, Ints values, std::size_t count,
             std::int64_t least) {
  if (values.size() != count)
    layer.refuse(fmt::format("'{}' has {} values, not {}", role, values.size(), count));
  for (const std::int64_t value : values)
    if (value < least || value > 1 << 24)
      layer.refuse(fmt::format("'{}' cannot hold {}", role, value));
  return values;
}

/// `least` is also the default of each value.
Ints take_setting(OnnxLayer& layer, std::string_view attribute, std::size_t count,
                  std::int64_t least) {
  return checked(layer, attribute, layer.take<Ints>(attribute).value_or(Ints(count, least)), count,
                 least);
}

/// A window along one axis.
struct Slide {
  Dim input = 1;
  std::int64_t kernel = 1, stride = 1, dilation = 1;
  Dim before, after, output_padding;

  std::int64_t reach() const { return (kernel - 1) * dilation + 1; }
  /// The size of a transposed convolution's result before its pads are cut off.
  Dim spread() const { return (input - 1) * stride + reach() + output_padding; }
  void share_padding(const Dim& total, bool odd_one_last) {
    before = odd_one_last ? total / 2 : total - total / 2;
    after = total - before;
  }
};

/// With explicit pads, and at least two axes.
using Slides = std::vector<Slide>;

graph::Attributes attributes_of(const Slide& rows, const Slide& columns) {
  return {{"strides", Ints{rows.stride, columns.stride}},
          {"dilations", Ints{rows.dilation, columns.dilation}},
          {"pads", Dims{rows.before, columns.before, rows.after, columns.after}}};
}

void fit_transposed(OnnxLayer& layer, Slides& window, const std::string& mode) {
  const Ints padding = take_setting(layer, "output_padding", window.size(), 0);
  std::optional<Ints> sizes = layer.take<Ints>("output_shape");
  if (sizes && sizes->size() == window.size() + 2) sizes->erase(sizes->begin(), sizes->begin() + 2);
  if (sizes) checked(layer, "output_shape", *sizes, window.size(), 1);
  for (std::size_t axis = 0; axis < window.size(); ++axis) {
    Slide& slide = window[axis];
    slide.output_padding = padding[axis];
    if (!sizes && !mode.starts_with("SAME")) continue;
    const Dim excess = slide.spread() - (sizes ? (*sizes)[axis] : slide.input * slide.stride);
    slide.share_padding(max(excess, 0), mode == "SAME_UPPER");
    slide.output_padding += max(-excess, 0);
  }
}

Slides take_window(OnnxLayer& layer, const Dims& input, const Ints& kernel) {
  const std::size_t axes = spatial_rank(layer, input);
  checked(layer, "kernel_shape", kernel, axes, 1);
  const Ints strides = take_setting(layer, "strides", axes, 1);
  const Ints dilations = take_setting(layer, "dilations", axes, 1);
  Ints pads = take_setting(layer, "pads", 2 * axes, 0);
  const std::string mode =
      layer.take_choice("auto_pad", {"", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (mode == "VALID") std::ranges::fill(pads, 0);
  Slides window;
  for (std::size_t i = 0; i < axes; ++i)
    window.push_back({input[2 + i], kernel[i], strides[i], dilations[i], pads[i], pads[axes + i]});

  if (layer.op() == "ConvTranspose") {
    fit_transposed(layer, window, mode);
  } else if (mode.starts_with("SAME")) {
    if (layer.op() != "Conv") layer.take_any("ceil_mode");  // The output's size is fixed already.
    for (Slide& slide : window)
      slide.share_padding(graph::rules::same_padding(slide.input, slide.reach(), slide.stride),
                          mode == "SAME_UPPER");
  }
  if (axes == 1) window.insert(window.begin(), Slide{});
  return window;
}

/// For each output depth, the input depth that `tap` meets, or the input's extent for none.
ValueId depths_for(OnnxLayer& layer, const Slide& depth, std::int64_t tap) {
  const bool transposed = layer.op() == "ConvTranspose";
  const std::int64_t stride = depth.stride;
  const Dim padding = depth.before + depth.after;
  const Dim count = transposed ? depth.spread() - padding
                               : (depth.input + padding - depth.reach() + stride) / stride;
  if (count < 1 || count > 1 << 24)
    layer.refuse(fmt::format("its output would be {} deep", count.sample()));
  const auto fill = [=](std::span<const std::int64_t> sizes, std::span<std::int64_t> sources) {
    const std::int64_t extent = sizes[0];
    const std::int64_t shift = sizes[1];
    for (std::int64_t i = 0; i < std::ssize(sources); ++i) {
      const std::int64_t source = transposed ? (i - shift) / stride : i * stride + shift;
      const bool is_met = !transposed || (i - shift) % stride == 0;
      sources[i] = is_met && source >= 0 && source < extent ? source : extent;
    }
  };
  return layer.generated<std::int64_t>({count}, {depth.input, tap * depth.dilation - depth.before},
                                       fill);
}

/// A sum of 2-D convolutions, one for each tap in depth, in which the planes are a batch.
ValueId convolve_volume(OnnxLayer& layer, std::vector<ValueId> inputs, const Slide& depth,
                        const graph::Attributes& attributes) {
  const graph::Attributes swap_depth_and_channels{{"perm", Ints{0, 2, 1, 3, 4}}};
  const Dims x = layer.dims(inputs[0]);
  const ValueId weights = inputs[1];
  const Dims w = layer.dims(weights);
  const ValueId planes =
      layer.add("Pad", {layer.add("Transpose", {inputs[0]}, swap_depth_and_channels)},
                {{"pads", Ints{0, 0, 0, 0, 0, 0, 1, 0, 0, 0}}});
  ValueId sum = graph::kNoValue;
  for (std::int64_t tap = 0; tap < depth.kernel; ++tap) {
    const ValueId met = layer.gather(planes, 1, depths_for(layer, depth, tap));
    inputs[0] = layer.reshape(met, {-1, x[1], x[3], x[4]});
    inputs[1] = layer.reshape(layer.slice_axis(weights, 2, tap, 1), {w[0], w[1], w[3], w[4]});
    const ValueId term = layer.add(layer.op(), inputs, attributes);
    sum = tap == 0 ? term : layer.add("Add", {sum, term});
    inputs.resize(2);  // The bias counts once.
  }
  const Dims y = layer.dims(sum);
  return layer.add("Transpose", {layer.reshape(sum, {x[0], -1, y[1], y[2], y[3]})},
                   swap_depth_and_channels);
}

void lower_conv(OnnxLayer& layer) {
  const Dims input = layer.dims(layer.input(0));
  const Shape weights = layer.shape(layer.input(1));
  const std::size_t axes = spatial_rank(layer, input);
  if (weights.size() != input.size())
    layer.refuse(fmt::format("weights of {} do not suit an input of {}", to_string(weights),
                             to_string(input)));
  const Ints kernel(weights.begin() + 2, weights.end());
  if (layer.take<Ints>("kernel_shape").value_or(kernel) != kernel)
    layer.refuse(
        fmt::format("'kernel_shape' does not match its weights of {}", to_string(weights)));

  const Slides window = take_window(layer, input, kernel);
  const Slide& rows = window[window.size() - 2];
  auto attributes = attributes_of(rows, window.back());
  if (layer.op() == "ConvTranspose")
    attributes["output_padding"] = Dims{rows.output_padding, window.back().output_padding};
  attributes.merge(layer.take_rest());
  auto inputs = layer.inputs();
  if (axes == 3) return layer.set_output(convolve_volume(layer, inputs, window[0], attributes));
  for (const std::size_t i : {0, 1}) inputs[i] = as_image(layer, inputs[i]);
  layer.set_output(from_image(layer, layer.add(layer.op(), inputs, attributes), axes));
}

/// The pixel that each tap of each window reads along one axis. A tap in the padding repeats its
/// neighbour, which changes neither the maximum nor where that is first found.
Term pixels_of_taps(OnnxLayer& layer, const Slide& slide, const Dim& windows) {
  const auto fill = [kernel = slide.kernel, stride = slide.stride, step = slide.dilation](
                        std::span<const std::int64_t> sizes, std::span<std::int64_t> pixels) {
    for (std::int64_t i = 0; i < std::ssize(pixels); ++i) {
      std::int64_t pixel = i / kernel * stride - sizes[1] + i % kernel * step;
      if (pixel < 0) pixel += (step - 1 - pixel) / step * step;
      if (pixel >= sizes[0]) pixel -= (pixel - sizes[0] + step) / step * step;
      pixels[i] = pixel;
    }
  };
  return {layer, layer.generated<std::int64_t>({windows, slide.kernel}, {slide.input, slide.before},
                                               fill)};
}

/// The place of each maximum in the whole flattened input.
Term indices_of_maxima(OnnxLayer& layer, const Slides& window, const Dims& output,
                       bool is_column_major) {
  const Term x = operand(layer, 0);
  const Dims space = axes_of(x.dims(), 2);
  const Dim windows = axes_of(output, 2).count();
  const auto places = [&](bool by_columns) {
    Term sum(layer, layer.scalar(0, DataType::kInt64));
    for (std::size_t axis = 0; axis < space.size(); ++axis) {
      const Slide& slide = window[window.size() - space.size() + axis];
      Dims shape(2 * space.size(), 1);
      shape[axis] = output[2 + axis];
      shape[space.size() + axis] = slide.kernel;
      const Dim pitch = (by_columns ? axes_of(space, 0, axis) : axes_of(space, axis + 1)).count();
      sum = sum + pixels_of_taps(layer, slide, shape[axis]).reshape(shape) * sum.size(pitch);
    }
    return sum.reshape({windows, axes_of(sum.dims(), space.size()).count()});
  };
  const Dim planes = x.dim(0) * x.dim(1);
  const Term taps = x.reshape({planes, space.count()}).gather(1, places(false));
  const Term best = taps.apply("TopK", {{"axis", 2}, {"k", 1}}).squeeze(2);
  const Term found = places(is_column_major)
                         .reshape({windows * taps.dim(2)})
                         .gather(0, best + counting(layer, windows, DataType::kInt64, taps.dim(2)));
  return (found + counting(layer, planes, DataType::kInt64, space.count()).unsqueeze(1))
      .reshape(output);
}

void lower_max_unpool(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const Term indices = operand(layer, 1);
  if (x.rank() < 3 || indices.dims() != x.dims())
    layer.refuse(fmt::format("the indices {} do not fit the input {}", to_string(indices.dims()),
                             to_string(x.dims())));
  const std::size_t axes = x.rank() - 2;
  const Ints kernel = checked(layer, "kernel_shape", layer.require<Ints>("kernel_shape"), axes, 1);
  const Ints strides = take_setting(layer, "strides", axes, 1);
  const Ints pads = take_setting(layer, "pads", 2 * axes, 0);
  Dims shape = x.dims();
  for (std::size_t i = 0; i < axes; ++i)
    shape[2 + i] = (shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[axes + i];
  if (layer.has_input(2)) shape = layer.sizes_input(2, "output shape");
  const Dims list{x.dims().count()};
  x.number(0)
      .expand({shape.count()})
      .combine("ScatterElements", {indices.reshape(list), x.reshape(list)})
      .reshape(shape)
      .set_as_output();
}

void lower_pool(OnnxLayer& layer) {
  ValueId value = layer.input(0);
  const Dims x = layer.dims(value);
  const Slides window = take_window(layer, x, layer.require<Ints>("kernel_shape"));
  const bool is_column_major = layer.take_int("storage_order", 0) != 0;
  const graph::Attributes rest = layer.take_rest();
  const auto pool = [&](ValueId image, const Slide& rows, const Slide& columns) {
    auto attributes = attributes_of(rows, columns);
    attributes["kernel_shape"] = Ints{rows.kernel, columns.kernel};
    attributes.insert(rest.begin(), rest.end());
    return layer.add(layer.op(), {image}, attributes);
  };

  if (window.size() == 2) {
    value = from_image(layer, pool(as_image(layer, value), window[0], window[1]), x.size() - 2);
  } else {  // Each plane, and then through the planes.
    value = pool(layer.reshape(value, {x[0], -1, x[3], x[4]}), window[1], window[2]);
    const Dims y = layer.dims(value);
    value = pool(layer.reshape(value, {x[0], x[1], x[2], -1}), window[0], {});
    value = layer.reshape(value, {x[0], x[1], -1, y[2], y[3]});
  }
  layer.set_output(value);
  if (layer.op() == "MaxPool" && layer.has_output(1))
    indices_of_maxima(layer, window, layer.dims(value), is_column_major).set_as_output(1);
}

void lower_global_pool(OnnxLayer& layer) {
  ValueId value = layer.input(0);
  Dims shape = layer.dims(value);
  if (shape.size() < 3) layer.refuse("its input has no spatial axis");
  if (shape.size() != 4) value = layer.reshape(value, {shape[0], shape[1], 1, -1});
  value = layer.reduce(layer.op() == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean", value,
                       {false, false, true, true});
  std::fill(shape.begin() + 2, shape.end(), 1);
  layer.set_output(layer.reshape(value, shape));
}

void lower_lrn(OnnxLayer& layer) {
  ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  if (shape.size() > 2 && shape.size() != 4)
    input = layer.reshape(input, {shape[0], shape[1], 1, -1});
  layer.set_output(layer.reshape(layer.add("LRN", {input}, layer.take_rest()), shape));
}

}  // namespace

OperatorTable window_operators() {
  return {{"AveragePool", {lower_pool}},
          {"Conv", {lower_conv}},
          {"ConvTranspose", {lower_conv}},
          {"GlobalAveragePool", {lower_global_pool}},
          {"GlobalMaxPool", {lower_global_pool}},
          {"LRN", {lower_lrn}},
          {"MaxPool", {lower_pool}},
          {"MaxUnpool", {lower_max_unpool, {2}}}};
}

}  // namespace tandem::onnx
