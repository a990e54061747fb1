// The custom operators of MediaPipe's models.
#include <cmath>
#include <cstring>
#include <limits>

#include "base/fail.hpp"
#include "formats/positions.hpp"
#include "formats/tflite/layer.hpp"
#include "graph/shape_rules.hpp"

namespace tandem::tflite {
namespace {

/// The options of the operators with windows, which are a C struct of int32.
struct WindowStruct {
  WindowStruct(const TfliteLayer& layer, bool is_pooling) {
    constexpr std::int32_t kSame = 1;
    constexpr std::int32_t kValid = 2;
    std::array<std::int32_t, 6> fields{0, 0, 0, 1, 1, 0};
    const std::size_t size = (is_pooling ? 6 : 3) * sizeof(std::int32_t);
    const auto bytes = custom_option<std::string>(layer.source(), "custom_options");
    if (bytes.size() < size) layer.refuse("its options are cut short");
    std::memcpy(fields.data(), bytes.data(), size);
    is_same = fields[0] == kSame;
    strides = {fields[2], fields[1]};
    window = {fields[4], fields[3]};
    activation = static_cast<FusedActivation>(fields[5]);
    if ((!is_same && fields[0] != kValid) || std::ranges::min(strides) < 1 ||
        std::ranges::min(window) < 1)
      layer.refuse("its options do not describe a window");
    constexpr std::int64_t kMostTaps = 256;
    if (window[0] * window[1] > kMostTaps)
      layer.refuse(fmt::format("its window has more than {} pixels", kMostTaps));
  }

  /// Top, left, bottom and right, for an NHWC shape.
  Dims pads(const Dims& image, const Dims& kernel) const {
    Dims sides(4);
    for (std::size_t axis = 0; axis < 2 && is_same; ++axis) {
      const Dim total = graph::rules::same_padding(image[1 + axis], kernel[axis], strides[axis]);
      sides[axis] = total / 2;
      sides[2 + axis] = total - total / 2;
    }
    return sides;
  }

  bool is_same;
  Ints strides;
  Ints window;
  FusedActivation activation;
};

Term listed_numbers(TfliteLayer& layer, const std::vector<float>& numbers, const Shape& shape) {
  return {layer, layer.add_constant(constant_of(numbers, shape))};
}

/// SAME crops what a convolution of the input would pad, which is not TRANSPOSE_CONV's rule.
void transposed_convolution_with_bias(TfliteLayer& layer) {
  const WindowStruct options(layer, false);
  const Placed x = layer.input_of_rank(0, 4);
  const Placed weights = layer.input_of_rank(1, 4);
  const ValueId y = layer.add("ConvTranspose",
                              {layer.arranged(x, kChannelsFirst),
                               layer.arranged(weights, kLastAxisFirst), layer.term(2, 1).id()},
                              {{"strides", options.strides},
                               {"pads", options.pads(x.shape, axes_of(weights.shape, 1, 3))}});
  layer.set_output(layer.placed(y, kChannelsFirst));
}

/// The second output is the place of the first maximum in its window, as a float with 0.1 added.
void max_pool_with_places(TfliteLayer& layer) {
  const WindowStruct options(layer, true);
  const Placed image = layer.input_of_rank(0, 4);
  const Dims pads = options.pads(image.shape, options.window);
  const Term x(layer, layer.arranged(image, kChannelsFirst));
  const Term best = x.apply(
      "MaxPool", {{"kernel_shape", options.window}, {"strides", options.strides}, {"pads", pads}});
  // NaN equals no maximum.
  const Term padded(layer, layer.pad(x.id(), {0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]},
                                     layer.scalar(std::numeric_limits<float>::quiet_NaN())));
  const auto stored = [&](std::int64_t tap) { return x.number(static_cast<float>(tap) + 0.1F); };
  Term places = stored(0);
  for (std::int64_t tap = options.window[0] * options.window[1]; tap-- > 0;) {
    const Term pixels(
        layer, layer.slice(padded.id(), {0, 0, tap / options.window[1], tap % options.window[1]},
                           best.dims(), {1, 1, options.strides[0], options.strides[1]}));
    places = where(equal(pixels, best), stored(tap), places);
  }
  layer.set_output(layer.activated(layer.placed(best.id(), kChannelsFirst), options.activation));
  layer.set_output(layer.placed(places.id(), kChannelsFirst), 1);
  layer.keep_in_float32();
}

Term max_unpool(TfliteLayer& layer) {
  const WindowStruct options(layer, true);
  if (options.strides != options.window) layer.refuse("its strides must equal its window");
  const Term x = layer.term(0, 4);
  const Term places = layer.term(1, 4);
  if (places.dims() != x.dims()) layer.refuse("its two inputs differ in shape");
  const std::int64_t height = options.window[0];
  const std::int64_t width = options.window[1];
  const Dims spread{x.dim(0) * x.dim(1), 1, x.dim(2), 1, x.dim(3)};
  const Term taps = counting(layer, height * width, x.type()).reshape({height, 1, width, 1});
  return where(equal(places.apply("Floor").reshape(spread), taps), x.reshape(spread), x.number(0))
      .reshape({x.dim(0), x.dim(1) * height, x.dim(2) * width, x.dim(3)});
}

/// Width, then height.
std::array<float, 2> crop_size(const TfliteLayer& layer) {
  const std::array size{custom_option<std::int64_t>(layer.source(), "output_width"),
                        custom_option<std::int64_t>(layer.source(), "output_height")};
  constexpr std::int64_t kLargest = 1 << 12;
  if (std::ranges::min(size) < 1 || std::ranges::max(size) > kLargest)
    layer.refuse(fmt::format("the sides of its crop must be from 1 to {}", kLargest));
  return {static_cast<float>(size[0]), static_cast<float>(size[1])};
}

/// The x and y of some landmarks, as batch, landmark, coordinate.
Term chosen_landmarks(TfliteLayer& layer, const Ints& numbers) {
  const Term all = layer.term(0, 3);
  if (numbers.empty() || std::ranges::min(numbers) < 0 || std::ranges::max(numbers) >= all.dim(1))
    layer.refuse("it names no landmarks, or ones that its input lacks");
  return all.gather(1, {layer, layer.add_constant(constant_of(numbers, {std::ssize(numbers)}))})
      .slice(2, 0, 2);
}

/// For each member of the batch, the 2x2 matrix that turns the crop's axes into the picture's.
Term crop_rotation(TfliteLayer& layer) {
  const Operator& op = layer.source();
  const auto end = [&](const char* name) {
    return chosen_landmarks(layer, {custom_option<std::int64_t>(op, name)});
  };
  const Term left = end("left_rotation_idx");
  const Term line = end("right_rotation_idx") - left;
  const Term length = (line * line).reduce("ReduceSum", -1).apply("Sqrt");
  const Term direction =
      where(equal(length, length.number(0)), listed_numbers(layer, {1, 0}, {2}), line / length);
  const auto target = custom_option<float>(op, "target_rotation_radians", 0);
  const float c = std::cos(target);
  const float s = std::sin(target);
  return direction.combine("MatMul", {listed_numbers(layer, {c, s, -s, c, s, -c, c, s}, {2, 4})})
      .reshape({line.dim(0), 2, 2});
}

/// The 4x4 matrix from a crop's pixels to the picture's. The crop is the turned box around some
/// landmarks, made larger about its centre.
Term landmarks_to_matrix(TfliteLayer& layer) {
  const Operator& op = layer.source();
  if (custom_option<float>(op, "multiplier", 1) != 1) layer.refuse("its multiplier must be 1");
  const auto [width, height] = crop_size(layer);
  const Term rotation = crop_rotation(layer);
  const Term upright =
      chosen_landmarks(layer, custom_option<Ints>(op, "subset_idxs")).combine("MatMul", {rotation});
  const Term low = upright.reduce("ReduceMin", 1);
  const Term high = upright.reduce("ReduceMax", 1);
  const std::vector margins{custom_option<float>(op, "scale_x"),
                            custom_option<float>(op, "scale_y")};
  const Term size = (high - low) * listed_numbers(layer, margins, {2});
  const Term linear = rotation * (size / listed_numbers(layer, {width, height}, {2}));
  const Term corner = (rotation * ((low + high - size) * 0.5)).reduce("ReduceSum", 2);
  const Term last_rows = listed_numbers(layer, {0, 0, 1, 0, 0, 0, 0, 1}, {1, 2, 4});
  return linear.pad(2, 0, 1).concat(2, corner).concat(1, last_rows.expand({linear.dim(0), 2, 4}));
}

/// `points` ends in an axis of x and y. The layer's second input holds the 4x4 matrices.
Term transformed_points(TfliteLayer& layer, const Term& points) {
  const Term given = layer.term(1);
  if (given.dim(-1) != 4 || given.dim(-2) != 4) layer.refuse("its matrix must be 4x4");
  const Term columns =
      given.reshape({given.dims().count() / 16, 4, 4}).transpose({0, 2, 1}).slice(2, 0, 2);
  return points.combine("MatMul", {columns.slice(1, 0, 2)}) + columns.slice(1, 3, 1);
}

Term transform_landmarks(TfliteLayer& layer) {
  const Term x = layer.term(0, 3);
  if (x.dim(2) != 2 && x.dim(2) != 3) layer.refuse("a landmark must have 2 or 3 coordinates");
  const Term moved = transformed_points(layer, x.slice(2, 0, 2));
  return x.dim(2) == 2 ? moved : moved.concat(2, x.slice(2, 2, 1));
}

/// Each pixel of the crop blends four of the picture, or is 0 if its centre falls outside theirs.
Term crop_by_matrix(TfliteLayer& layer) {
  const Term image = layer.term(0, 4);
  const auto [width, height] = crop_size(layer);
  const Shape crop{static_cast<std::int64_t>(height), static_cast<std::int64_t>(width)};
  std::vector<float> centres;
  for (std::int64_t row = 0; row < crop[0]; ++row) {
    for (std::int64_t column = 0; column < crop[1]; ++column)
      centres.insert(centres.end(),
                     {static_cast<float>(column) + 0.5F, static_cast<float>(row) + 0.5F});
  }
  const Dim batch = image.dim(0);
  const Dim pixels = crop[0] * crop[1];
  const Term points =
      transformed_points(layer, listed_numbers(layer, centres, {1, pixels.pin(), 2})) - 0.5;
  if (points.dim(0) != batch) layer.refuse("it needs a matrix for each picture");

  /// Along one axis, as batch, neighbour, pixel of the crop.
  struct Neighbours {
    Term places;
    Term weights;
  };
  const auto along = [&](std::int64_t coordinate, const Dim& extent) {
    const Term wanted = points.slice(2, coordinate, 1).reshape({batch, 1, pixels});
    const Term zero = wanted.number(0);
    const Term last = wanted.size(extent - 1);
    const Term is_inside = at_most(zero, wanted).combine("And", {at_most(wanted, last)});
    const Term at = where(is_inside, wanted, zero);
    const Term places = at.apply("Floor") + listed_numbers(layer, {0, 1}, {2, 1});
    return Neighbours{places.combine("Min", {last}).cast(kPosition),
                      where(is_inside, 1 - (at - places).apply("Abs"), zero)};
  };
  const Neighbours x = along(0, image.dim(2));
  const Neighbours y = along(1, image.dim(1));
  const Term rows =
      y.places + counting(layer, batch, kPosition, image.dim(1)).reshape({batch, 1, 1});
  const Term places = (rows * rows.size(image.dim(2))).unsqueeze(2) + x.places.unsqueeze(1);
  const Term weights = y.weights.unsqueeze(2) * x.weights.unsqueeze(1);
  const Term corners = image.reshape({axes_of(image.dims(), 0, 3).count(), image.dim(3)})
                           .gather(0, places.reshape({batch, 4, pixels}));
  return (corners * weights.reshape({batch, 4, pixels, 1}))
      .reduce("ReduceSum", 1)
      .reshape({batch, crop[0], crop[1], image.dim(3)});
}

/// Coordinates need more digits than 16 bits have.
Lowering in_float32(Term (*formula)(TfliteLayer&)) {
  return [=](TfliteLayer& layer) {
    formula(layer).set_as_output();
    layer.keep_in_float32();
  };
}

}  // namespace

const Lowering* find_mediapipe_lowering(const Operator& op) {
  // The first versions of the last three have other options and results.
  static const std::map<std::pair<std::string_view, int>, Lowering> table{
      {{"Convolution2DTransposeBias", 1}, transposed_convolution_with_bias},
      {{"MaxPoolingWithArgmax2D", 1}, max_pool_with_places},
      {{"MaxUnpooling2D", 1}, giving(max_unpool)},
      {{"Landmarks2TransformMatrix", 2}, in_float32(landmarks_to_matrix)},
      {{"TransformLandmarks", 2}, in_float32(transform_landmarks)},
      {{"TransformTensorBilinear", 2}, in_float32(crop_by_matrix)}};
  const auto found = table.find({op.name, op.version});
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace tandem::tflite
