// Lowers ONNX's operators that read an image at computed, fractional positions. They stay in
// float32, since 16 bits cannot hold a position in a large image.
#include <numeric>

#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

/// Reads an image between its pixels, by gathering whole pixels and weighing them.
class Sampler {
 public:
  enum class Blend { kNearest, kLinear, kCubic };
  /// What lies outside. A mirror stands on the centres of the outer pixels, or on their edges.
  enum class Outside { kZeros, kBorder, kMirrorOnCentres, kMirrorOnEdges };

  /// `images` has the axes batch, channels and then those of space.
  Sampler(const Term& images, Blend blend, Outside outside)
      : blend_(blend), outside_(outside), extents_(axes_of(images.dims(), 2)), pixels_(images) {
    Ints order(images.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    pixels_ = images.transpose(order);
    for (std::int64_t axis = 1; outside == Outside::kZeros && axis + 1 < images.rank(); ++axis)
      pixels_ = pixels_.pad(axis, 1, 1);
    pixels_ =
        pixels_.reshape({axes_of(pixels_.dims(), 0, order.size() - 1).count(), images.dim(1)});
  }

  /// The int32 numbers of the images and the coordinates, in pixels, broadcast together. The result
  /// has their shape, and then an axis of channels.
  Term read(const Term& image, const std::vector<Term>& coordinates) const {
    std::vector<Tap> taps{{image, {}}};
    for (std::size_t axis = 0; axis < extents_.size(); ++axis) {
      const Dim pitch = extents_[axis] + (outside_ == Outside::kZeros ? 2 : 0);
      const std::vector<Tap> along = taps_along(coordinates[axis], extents_[axis]);
      std::vector<Tap> finer;
      for (const Tap& tap : taps) {
        const Term first = tap.index * image.size(pitch);
        for (const auto& [index, weight] : along)
          finer.push_back({first + index, tap.weight ? *tap.weight * *weight : weight});
      }
      taps = std::move(finer);
    }
    std::optional<Term> sum;
    for (const auto& [index, weight] : taps) {
      Term term = pixels_.gather(0, index);
      if (weight) term = term * weight->unsqueeze(-1);
      sum = sum ? *sum + term : term;
    }
    return *sum;
  }

 private:
  struct Tap {
    Term index;
    std::optional<Term> weight;  ///< Unset for the nearest pixel.
  };

  std::vector<Tap> taps_along(const Term& x, const Dim& extent) const {
    if (blend_ == Blend::kNearest) return {{index_of(x.apply("Round"), extent), {}}};
    const Term left = x.apply("Floor");
    const Term after = x - left;
    const Term before = 1 - after;
    if (blend_ == Blend::kLinear)
      return {{index_of(left, extent), before}, {index_of(left + 1, extent), after}};
    // Keys' kernel, at a distance of t and of 1 + t.
    constexpr double kSharpness = -0.75;
    const auto near = [](const Term& t) {
      return (t * (kSharpness + 2) - (kSharpness + 3)) * t * t + 1;
    };
    const auto far = [](const Term& t, const Term& rest) { return t * rest * rest * kSharpness; };
    return {{index_of(left - 1, extent), far(after, before)},
            {index_of(left, extent), near(after)},
            {index_of(left + 1, extent), near(before)},
            {index_of(left + 2, extent), far(before, after)}};
  }

  /// Where the pixel at the whole number `x` is stored.
  Term index_of(Term x, const Dim& extent) const {
    if (outside_ == Outside::kMirrorOnCentres || outside_ == Outside::kMirrorOnEdges) {
      const bool repeats_outer = outside_ == Outside::kMirrorOnEdges;
      const Term period = x.size(repeats_outer ? extent * 2 : max(extent * 2 - 2, 1));
      // The half keeps a device's rounding from moving a multiple of the period.
      x = x - ((x + 0.5) / period).apply("Floor") * period;
      x = x.combine("Min", {period - (repeats_outer ? 1 : 0) - x});
    }
    const bool has_frame = outside_ == Outside::kZeros;
    return (x + (has_frame ? 1 : 0))
        .apply("Relu")
        .combine("Min", {x.size(extent + (has_frame ? 1 : -1))})
        .cast(DataType::kInt32);
  }

  Blend blend_;
  Outside outside_;
  Dims extents_;
  Term pixels_;  ///< A row of channels for each pixel.
};

/// The numbers of the images, along the first of `rank` axes.
Term image_numbers(OnnxLayer& layer, const Dim& count, std::int64_t rank) {
  Dims shape(rank, 1);
  shape[0] = count;
  return counting(layer, count, DataType::kInt32).reshape(shape);
}

Term channels_first(const Term& x) {
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return x.transpose(order);
}

void lower_grid_sample(OnnxLayer& layer) {
  using enum Sampler::Blend;
  using enum Sampler::Outside;
  const Term images = operand(layer, 0);
  const Term grid = operand(layer, 1, images.rank());
  const std::int64_t axes = images.rank() - 2;
  if (axes < 1 || axes > 3 || grid.dim(-1) != axes || grid.dim(0) != images.dim(0))
    layer.refuse(fmt::format("the grid {} does not fit the input {}", to_string(grid.dims()),
                             to_string(images.dims())));
  const bool aligns = layer.take_int("align_corners", 0) != 0;
  const std::string mode =
      layer.take_choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = layer.take_choice("padding_mode", {"zeros", "border", "reflection"});
  const auto mirror = aligns ? kMirrorOnCentres : kMirrorOnEdges;
  const Sampler sampler(images,
                        mode == "nearest"         ? kNearest
                        : mode.ends_with("cubic") ? kCubic
                                                  : kLinear,
                        padding == "zeros"    ? kZeros
                        : padding == "border" ? kBorder
                                              : mirror);
  std::vector<Term> coordinates;
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const Dim extent = images.dim(2 + axis);
    const Term x = grid.at(-1, axes - 1 - axis) + 1;
    coordinates.push_back(aligns ? x * 0.5 * x.size(extent - 1) : (x * x.size(extent) - 1) * 0.5);
  }
  channels_first(sampler.read(image_numbers(layer, images.dim(0), axes + 1), coordinates))
      .set_as_output();
  layer.keep_in_float32();
}

void lower_affine_grid(OnnxLayer& layer) {
  const Term matrices = operand(layer, 0, 3);
  const Dims size = layer.sizes_input(1, "size");
  const std::int64_t axes = std::ssize(size) - 2;
  if (axes < 2 || axes > 3 || matrices.dims() != Dims{size[0], axes, axes + 1})
    layer.refuse(
        fmt::format("{} does not transform {}", to_string(matrices.dims()), to_string(size)));
  const bool aligns = layer.take_int("align_corners", 0) != 0;
  Dims spread(axes + 2, 1);
  spread.front() = size[0];
  spread.back() = axes;
  Term grid = matrices.at(2, axes).reshape(spread);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    const Dim extent = size[2 + axis];
    Dims along(axes + 1 - axis, 1);
    along[0] = extent;
    const Term twice = counting(layer, extent, matrices.type(), 2).reshape(along);
    const Term x =
        aligns ? twice / twice.size(max(extent - 1, 1)) : (twice + 1) / twice.size(extent);
    grid = grid + (x - 1) * matrices.at(2, axes - 1 - axis).reshape(spread);
  }
  grid.set_as_output();
  layer.keep_in_float32();
}

void lower_roi_align(OnnxLayer& layer) {
  graph::Attributes attributes = layer.take_rest();
  if (layer.opset() < 16)
    attributes.emplace("coordinate_transformation_mode", std::string("output_half_pixel"));
  layer.set_output(layer.add("RoiAlign", layer.inputs(), attributes));
  layer.keep_in_float32();
}

/// The samples of each tap become channels, which a 1x1 convolution then weighs.
void lower_deformable_conv(OnnxLayer& layer) {
  const Term x = operand(layer, 0, 4);
  const Term weights = operand(layer, 1, 4);
  const Term offsets = operand(layer, 2, 4);
  const Shape w = weights.dims().pin();
  const Ints kernel{w[2], w[3]};
  const Ints strides = layer.take<Ints>("strides").value_or(Ints{1, 1});
  const Ints dilations = layer.take<Ints>("dilations").value_or(Ints{1, 1});
  const Ints pads = layer.take<Ints>("pads").value_or(Ints(4, 0));
  const std::int64_t groups = layer.take_int("offset_group", 1);
  if (layer.take<Ints>("kernel_shape").value_or(kernel) != kernel || strides.size() != 2 ||
      dilations.size() != 2 || pads.size() != 4 || groups < 1 || x.dim(1) % groups != 0)
    layer.refuse("its attributes do not describe a window over its input");

  // The axes are images and their groups, the kernel's rows and columns, and the output's.
  const Dim images = x.dim(0) * groups;
  const Dims taps{images, w[2], w[3], offsets.dim(2), offsets.dim(3)};
  const Term pairs = offsets.reshape({images, w[2], w[3], 2, taps[3], taps[4]});
  std::vector<Term> coordinates;
  for (const std::int64_t axis : {0, 1}) {
    const auto ramp = [&](std::size_t along, std::int64_t step) {
      Dims shape(taps.size(), 1);
      shape[along] = taps[along];
      return counting(layer, taps[along], x.type(), step).reshape(shape);
    };
    const Term tap = ramp(1 + axis, dilations[axis]) - static_cast<double>(pads[axis]);
    coordinates.push_back(pairs.at(3, axis) + (tap + ramp(3 + axis, strides[axis])));
  }
  const Sampler sampler(x.reshape({images, x.dim(1) / groups, x.dim(2), x.dim(3)}),
                        Sampler::Blend::kLinear, Sampler::Outside::kZeros);
  Term samples = sampler.read(image_numbers(layer, images, std::ssize(taps)), coordinates);
  if (layer.has_input(4)) samples = samples * operand(layer, 4, 4).reshape(taps).unsqueeze(-1);
  layer.keep_in_float32();
  std::vector<Term> parameters{weights.reshape({w[0], w[1] * w[2] * w[3], 1, 1})};
  if (layer.has_input(3)) parameters.push_back(operand(layer, 3));
  channels_first(samples)
      .reshape({x.dim(0), x.dim(1) * w[2] * w[3], taps[3], taps[4]})
      .combine("Conv", parameters, {{"group", layer.take_int("group", 1)}})
      .set_as_output();
}

void lower_centre_crop(OnnxLayer& layer) {
  Term x = operand(layer, 0);
  const Dims sizes = layer.sizes_input(1, "shape");
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = layer.take<Ints>("axes").value_or(axes);
  layer.mark_axes(axes, x.rank());
  if (sizes.size() != axes.size()) layer.refuse("its shape and its axes differ in length");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim excess = x.dim(axes[i]) - sizes[i];
    x = excess >= 0 ? x.slice(axes[i], excess / 2, sizes[i])
                    : x.pad(axes[i], -excess / 2, -excess - -excess / 2);
  }
  x.set_as_output();
}

}  // namespace

OperatorTable sampling_operators() {
  return {{"AffineGrid", {lower_affine_grid, {1}}},
          {"CenterCropPad", {lower_centre_crop, {1}}},
          {"DeformConv", {lower_deformable_conv}},
          {"GridSample", {lower_grid_sample}},
          {"RoiAlign", {lower_roi_align}}};
}

}  // namespace tandem::onnx
