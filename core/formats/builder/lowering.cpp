#include "formats/builder/lowering.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"

namespace tandem {
namespace {

using namespace layers;
using graph::Ints;
using graph::ValueId;
using Writer = WeightedLayerWriter;

Ints ints(const Size& size) { return {size.height, size.width}; }
Ints ints(const Padding& pad) { return {pad.top, pad.left, pad.bottom, pad.right}; }

Shape map_shape(const Writer& writer, ValueId x) {
  Shape shape = writer.shape(x);
  if (shape.size() != 4)
    writer.refuse(fmt::format("it needs an input of N, C, H, W, not {}", to_string(shape)));
  return shape;
}

Shape batched_shape(const Writer& writer, ValueId x) {
  Shape shape = writer.shape(x);
  if (shape.size() < 2)
    writer.refuse(fmt::format("it needs a batch and channels, not {}", to_string(shape)));
  return shape;
}

ValueId flatten(Writer& writer, ValueId x) {
  const Shape shape = batched_shape(writer, x);
  return writer.reshape(x, {shape[0], static_cast<std::int64_t>(element_count(shape)) / shape[0]});
}

template <class AnyConvolution>
ValueId convolve(Writer& writer, const AnyConvolution& layer, ValueId x, ValueId weights,
                 std::int64_t groups) {
  std::vector inputs{x, weights};
  if (layer.bias) inputs.push_back(writer.weight("bias", *layer.bias, {writer.shape(weights)[0]}));
  return writer.add("Conv", inputs,
                    {{"strides", ints(layer.stride)},
                     {"dilations", ints(layer.dilation)},
                     {"pads", ints(layer.padding)},
                     {"group", groups}});
}

ValueId lower(Writer& writer, ValueId x, const Convolution& layer) {
  const std::int64_t channels = map_shape(writer, x)[1];
  if (layer.groups < 1 || channels % layer.groups != 0 || layer.channels % layer.groups != 0)
    writer.refuse(fmt::format("{} channels in and {} out do not divide into {} groups", channels,
                              layer.channels, layer.groups));
  const Shape shape{layer.channels, channels / layer.groups, layer.kernel.height,
                    layer.kernel.width};
  return convolve(writer, layer, x, writer.weight("weights", layer.weights, shape), layer.groups);
}

ValueId lower(Writer& writer, ValueId x, const DepthwiseConvolution& layer) {
  const std::int64_t channels = map_shape(writer, x)[1];
  if (layer.multiplier < 1 || layer.multiplier > std::int64_t{kMaxElements})
    writer.refuse(fmt::format("its multiplier cannot be {}", layer.multiplier));
  const std::int64_t outputs = channels * layer.multiplier;
  const ValueId weights =
      writer.weight("weights", layer.weights, {outputs, layer.kernel.height, layer.kernel.width},
                    Shape{outputs, 1, layer.kernel.height, layer.kernel.width});
  return convolve(writer, layer, x, weights, channels);
}

ValueId lower(Writer& writer, ValueId x, const FullyConnected& layer) {
  const ValueId rows = flatten(writer, x);
  std::vector inputs{
      rows, writer.weight("weights", layer.weights, {layer.outputs, writer.shape(rows)[1]})};
  if (layer.bias) inputs.push_back(writer.weight("bias", *layer.bias, {layer.outputs}));
  return writer.add("Gemm", inputs, {{"transB", std::int64_t{1}}});
}

ValueId lower(Writer& writer, ValueId x, const BatchNormalization& layer) {
  const Shape vector{batched_shape(writer, x)[1]};
  return writer.add(
      "BatchNormalization",
      {x, writer.weight("gamma", layer.gamma, vector), writer.weight("beta", layer.beta, vector),
       writer.weight("mean", layer.mean, vector),
       writer.weight("variance", layer.variance, vector)},
      {{"epsilon", layer.epsilon}});
}

ValueId linear(Writer& writer, ValueId x, float factor, float offset) {
  x = writer.scale(x, factor);
  return offset == 0 ? x : writer.add("Add", {x, writer.scalar(offset)});
}

ValueId lower(Writer& writer, ValueId x, const Activation& layer) {
  const auto required = [&](const std::optional<float>& parameter, const char* name) {
    if (!parameter) writer.refuse(fmt::format("its function needs a value for {}", name));
    return *parameter;
  };
  const auto clip = [&](float low) {
    const float high = required(layer.a, "a");
    if (high < low) writer.refuse(fmt::format("its upper bound, a = {}, is below {}", high, low));
    return writer.add("Clip", {x}, {{"min", low}, {"max", high}});
  };
  const float a = layer.a.value_or(1);
  switch (layer.function) {
    case Function::kRelu: return writer.add("Relu", {x});
    case Function::kBoundedRelu: return clip(0);
    case Function::kLowerUpperBoundedRelu: return clip(required(layer.b, "b"));
    case Function::kLeakyRelu:
      return writer.add("LeakyRelu", {x}, {{"alpha", required(layer.a, "a")}});
    case Function::kLogistic: return writer.add("Sigmoid", {x});
    case Function::kTanh:
      return writer.scale(writer.add("Tanh", {writer.scale(x, layer.b.value_or(1))}), a);
    case Function::kSoftRelu: return writer.add("Softplus", {x});
    case Function::kElu: return writer.add("Elu", {x}, {{"alpha", a}});
    case Function::kAbs: return writer.add("Abs", {x});
    case Function::kSquare: return writer.add("Mul", {x, x});
    case Function::kSqrt: return writer.add("Sqrt", {x});
    case Function::kLinear: return linear(writer, x, required(layer.a, "a"), layer.b.value_or(0));
    case Function::kHardSwish: return writer.add("HardSwish", {x});
    case Function::kSwish:
      return writer.add("Mul", {x, writer.add("Sigmoid", {writer.scale(x, a)})});
    case Function::kGelu: return writer.add("Gelu", {x});
  }
  writer.refuse("its function is unknown");
}

/// The Arm Compute Library keeps a last window that holds only padding; core drops it.
void warn_of_dropped_window(const Writer& writer, const Pooling& layer, const Shape& input,
                            const Shape& output) {
  const Ints kernel = ints(layer.kernel), stride = ints(layer.stride), pads = ints(layer.padding);
  const auto falls_short = [&](std::int64_t axis) {
    return (output[2 + axis] - 1) * stride[axis] + kernel[axis] <
           input[2 + axis] + pads[axis] + pads[2 + axis];
  };
  if (falls_short(0) || falls_short(1))
    log_warning(fmt::format(
        "layer '{}': a last window that starts beyond the input is dropped, so its output is {}",
        writer.name(), to_string(output)));
}

ValueId lower(Writer& writer, ValueId x, const Pooling& layer) {
  const Shape input = map_shape(writer, x);
  const bool rounds_up = layer.rounding == Rounding::kCeil;
  graph::Attributes attributes{{"kernel_shape", ints(layer.kernel)},
                               {"strides", ints(layer.stride)},
                               {"pads", ints(layer.padding)},
                               {"ceil_mode", std::int64_t{rounds_up}}};
  if (layer.type != Pool::kMax)
    attributes["count_include_pad"] = std::int64_t{!layer.exclude_padding};
  if (layer.type == Pool::kL2) x = writer.add("Mul", {x, x});
  x = writer.add(layer.type == Pool::kMax ? "MaxPool" : "AveragePool", {x}, attributes);
  if (rounds_up) warn_of_dropped_window(writer, layer, input, writer.shape(x));
  return layer.type == Pool::kL2 ? writer.add("Sqrt", {x}) : x;
}

ValueId lower(Writer& writer, ValueId x, const GlobalPooling& layer) {
  const Shape input = map_shape(writer, x);
  return lower(writer, x,
               Pooling{.type = layer.type,
                       .kernel = {.height = input[2], .width = input[3]},
                       .exclude_padding = true});
}

ValueId lower(Writer& writer, ValueId x, const LocalResponseNormalization& layer) {
  if (layer.size % 2 != 1)
    writer.refuse(fmt::format("a centred window needs an odd size, not {}", layer.size));
  if (layer.region == Region::kAcrossChannels)
    return writer.add("LRN", {x},
                      {{"size", layer.size},
                       {"alpha", layer.alpha},
                       {"beta", layer.beta},
                       {"bias", layer.kappa}});
  const Size window{.height = layer.region == Region::kWithinMap ? layer.size : 1,
                    .width = layer.size};
  const ValueId mean_square =
      lower(writer, writer.add("Mul", {x, x}),
            Pooling{.type = Pool::kAverage, .kernel = window, .padding = half_of(window)});
  const ValueId base = linear(writer, mean_square, layer.alpha, layer.kappa);
  return writer.add("Div", {x, writer.add("Pow", {base, writer.scalar(layer.beta)})});
}

ValueId lower(Writer& writer, ValueId x, const Flatten&) { return flatten(writer, x); }

ValueId lower(Writer& writer, ValueId x, const Reshape& layer) {
  return writer.add("Reshape", {x}, {{"shape", layer.shape}});
}

ValueId lower(Writer& writer, ValueId x, const Softmax& layer) {
  return writer.add("Softmax", {writer.scale(x, layer.beta)}, {{"axis", layer.axis}});
}

}  // namespace

ValueId WeightedLayerWriter::weight(std::string_view role, const Accessor& accessor,
                                    const Shape& shape, const std::optional<Shape>& graph_shape) {
  return in_context(
      fmt::format("layer '{}' needs {} of shape {}", name(), role, to_string(shape)), [&] {
        if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 1; }))
          fail("each size must be 1 or more");
        return graph_.add_constant(fmt::format("{}/{}", name(), role),
                                   accessor.source_(shape).reshaped(graph_shape.value_or(shape)));
      });
}

void WeightedLayerWriter::refuse(const std::string& reason) const {
  fail("layer '{}': {}", name(), reason);
}

ValueId lower_layer(Writer& writer, ValueId input, const Layer& layer) {
  return std::visit([&](const auto& held) { return lower(writer, input, held); }, layer);
}

}  // namespace tandem
