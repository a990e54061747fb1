// Lowers ONNX's Resize and Upsample: to the core Resize where that samples the same places, and
// otherwise, an axis at a time, to a weighted sum of gathered elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/layer.hpp"
#include "formats/onnx/resize_sampling.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

constexpr std::int64_t kLongestResizedAxis = 1 << 24;

/// One axis, whose sizes may be open.
struct AxisChange {
  /// What `at` takes.
  Dims sizes() const { return {input, output, scale.value_or(0)}; }
  ResizedAxis at(std::span<const std::int64_t> numbers) const {
    const auto from = static_cast<double>(numbers[0]);
    const auto to = static_cast<double>(numbers[1]);
    const double factor = scale ? graph::decode_real(numbers[2]) : to / from;
    const double unrounded =
        scale && !is_rounded ? static_cast<float>(factor) * static_cast<float>(from) : to;
    return {numbers[0], numbers[1], factor, unrounded, region_start, region_end};
  }
  ResizedAxis sample() const { return at(sizes().sample()); }

  bool surely_scales_by(std::int64_t factor) const {
    return surely_equal(input * factor, output) &&
           (!scale || surely_equal(*scale, graph::encode_real(static_cast<double>(factor))));
  }
  bool may_change() const { return !surely_scales_by(1) || region_start != 0 || region_end != 1; }

  Dim input;
  Dim output;
  std::optional<Dim> scale;  ///< Encoded. Unset if it is the ratio of the sizes.
  bool is_rounded = false;   ///< Whether the output is the nearest size, and not the next below.
  double region_start = 0;
  double region_end = 1;
};

Sampling take_sampling(OnnxLayer& layer) {
  Sampling how{layer.take_choice("mode", {"nearest", "linear", "bilinear", "cubic"})};
  if (how.mode == "bilinear") how.mode = "linear";
  if (layer.opset() < 11) return how;
  how.transformation = layer.take_choice(
      "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
       "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  how.rounding = layer.take_choice("nearest_mode",
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  how.cubic_coefficient = layer.take<float>("cubic_coeff_a").value_or(-0.75F);
  how.excludes_outside = layer.take_int("exclude_outside", 0) != 0;
  how.antialiases = layer.take_int("antialias", 0) != 0;
  how.outside_value = layer.take<float>("extrapolation_value").value_or(0);
  return how;
}

/// 1 for the sizes at which core's sampling can stand in.
Dim suits_core(const Sampling& how, const AxisChange& axis, const std::string& way,
               const std::string& rounding) {
  const ResizedAxis sample = axis.sample();
  if (!samples_alike(how, sample, way, rounding)) return 0;
  if (axis.sizes().is_fixed()) return 1;

  // Under a whole factor the pattern repeats, so a few small sizes stand for all.
  const std::int64_t factor = sample.output / sample.input;
  const bool aligns_corners = way == "align_corners" || how.transformation == "align_corners";
  if (axis.surely_scales_by(factor) && factor <= 64 && !aligns_corners) {
    return std::ranges::all_of(Ints{1, 2, 3, 7}, [&](std::int64_t size) {
      return samples_alike(how, axis.at(Ints{size, size * factor, axis.sizes()[2].sample()}), way,
                           rounding);
    });
  }
  if (how.antialiases) return 0;  // At other sizes it may shrink the axis.
  // Otherwise only the file's own formula has a chance at other sizes.
  const bool is_half_pixel =
      how.transformation == "pytorch_half_pixel" || how.transformation == "half_pixel_symmetric";
  if (way != (is_half_pixel ? "half_pixel" : how.transformation)) return 0;
  if (how.mode == "linear" && (!axis.scale || aligns_corners)) {
    if (how.transformation != "pytorch_half_pixel") return 1;
    if (sample.output > 1) return min(axis.output - 1, 1);
  }
  if (how.mode == "nearest" && rounding != (how.rounding.empty() ? "floor" : how.rounding))
    return 0;
  // Float32 or a rounded size can make the two differ, which each run must then check.
  const std::string name = fmt::format("alike_{}_{}_{}_{}", how.mode, how.transformation,
                                       how.rounding, axis.scale.has_value());
  return Dim::apply(name, axis.sizes(), [=](std::span<const std::int64_t> sizes) {
    const auto [least, most] = std::minmax(sizes[0], sizes[1]);
    return least >= 1 && most <= kLongestResizedAxis &&
           samples_alike(how, axis.at(sizes), way, rounding);
  });
}

std::optional<graph::Attributes> as_core_resize(const Sampling& how,
                                                const std::vector<AxisChange>& axes) {
  if (axes.size() != 4 || axes[0].may_change() || axes[1].may_change() || how.mode == "cubic" ||
      how.crops())
    return {};
  // The other form is right for all sizes, and needs no guard.
  const auto suits_both = [&](const std::string& way, const std::string& rounding) {
    const Dim rows = suits_core(how, axes[2], way, rounding);
    const Dim both = rows.sample() == 1 ? rows * suits_core(how, axes[3], way, rounding) : 0;
    return both.sample() == 1 && both == 1;
  };
  for (const std::string way : {"asymmetric", "half_pixel", "align_corners"})
    for (const std::string rounding : {"floor", "round_prefer_floor", "round_prefer_ceil", "ceil"})
      if (suits_both(way, rounding))
        return {{{"sizes", Dims{axes[2].output, axes[3].output}},
                 {"mode", how.mode},
                 {"coordinate_transformation_mode", way},
                 {"nearest_mode", rounding}}};
  return {};
}

/// The sources or the weights of an axis's taps, as a tensor.
template <class T>
ValueId tap_table(OnnxLayer& layer, const Sampling& how, const AxisChange& axis,
                  std::vector<T> Taps::* list, const Dims& shape) {
  return layer.generated<T>(shape, axis.sizes(),
                            [=](std::span<const std::int64_t> sizes, std::span<T> table) {
                              std::ranges::copy(taps_of(how, axis.at(sizes)).*list, table.begin());
                            });
}

/// The weighted sums along an axis. The weights' shape is outputs x taps x 1.
ValueId blend(OnnxLayer& layer, ValueId value, std::int64_t index, ValueId sources,
              ValueId weights) {
  const Dims taps = layer.dims(weights);
  Dims shape = layer.dims(value);
  shape[index] = taps[0];
  value = layer.gather(value, index, sources);
  value = layer.reshape(value, {flattened(shape, index).first, taps[0], taps[1], -1});
  value = layer.add("Mul", {value, layer.cast(weights, layer.type(value))});
  return layer.reshape(layer.add("ReduceSum", {value}, {{"axis", 2}}), shape);
}

/// The gathered taps outnumber both input and output, so a large axis is done in pieces.
ValueId blend_in_pieces(OnnxLayer& layer, ValueId value, std::int64_t index, const Taps& taps) {
  constexpr std::int64_t kPieceElements = 1 << 18;
  constexpr std::int64_t kMostPieces = 64;
  const Shape shape = layer.dims(value).sample();
  const std::int64_t lines = element_count(shape) / shape[index];
  const std::int64_t outputs = std::ssize(taps.sources) / taps.count;
  const std::int64_t piece =
      std::max(kPieceElements / lines / taps.count, (outputs + kMostPieces - 1) / kMostPieces);
  std::vector<ValueId> pieces;
  for (std::int64_t first = 0; first < outputs; first += piece) {
    const std::int64_t end = std::min(first + piece, outputs);
    const auto part = [&]<class T>(const std::vector<T>& all) {
      return std::vector<T>(all.begin() + first * taps.count, all.begin() + end * taps.count);
    };
    const ValueId weights =
        layer.add_constant(constant_of(part(taps.weights), {end - first, taps.count, 1}));
    pieces.push_back(blend(layer, value, index, layer.integers(part(taps.sources)), weights));
  }
  return pieces.size() == 1 ? pieces[0] : layer.add("Concat", pieces, {{"axis", index}});
}

ValueId resize_axis(OnnxLayer& layer, ValueId value, const Sampling& how, const AxisChange& axis,
                    std::int64_t index) {
  if (how.crops()) {
    Ints pads(2 * layer.dims(value).size(), 0);
    pads[pads.size() / 2 + index] = 1;
    value = layer.pad(value, pads, layer.scalar(how.outside_value, layer.type(value)));
  }
  if (how.mode != "nearest" && axis.sizes().is_fixed())
    return blend_in_pieces(layer, value, index, taps_of(how, axis.sample()));
  Dim count = tap_count(how, axis.sample());
  if (how.antialiases && !axis.sizes().is_fixed()) {
    const std::string name = fmt::format("{}_taps_{}", how.mode, axis.scale.has_value());
    count = Dim::apply(name, axis.sizes(), [=](std::span<const std::int64_t> sizes) {
      return std::min(sizes[0], sizes[1]) < 1 ? 1 : tap_count(how, axis.at(sizes));
    });
  }
  const ValueId sources = tap_table(layer, how, axis, &Taps::sources, {axis.output * count});
  if (how.mode == "nearest") return layer.gather(value, index, sources);
  return blend(layer, value, index, sources,
               tap_table(layer, how, axis, &Taps::weights, {axis.output, count, 1}));
}

/// Encoded, as graph/generated.hpp describes.
Dims take_scales(OnnxLayer& layer) {
  const std::size_t index = layer.opset() < 11 ? 1 : 2;
  Dims scales;
  if (const auto listed = layer.take<std::vector<float>>("scales")) {
    for (const float scale : *listed) scales.emplace_back(graph::encode_real(scale));
  } else if (layer.has_input(index)) {
    if (const auto open = layer.open_input(index); open && is_float(layer.input_type(index)))
      return *open;
    for (const double scale : layer.real_input(index, "scales"))
      scales.emplace_back(graph::encode_real(scale));
  }
  return scales;
}

/// The size times the scale, in float32 and rounded down.
Dim scaled_size(const Dim& size, const Dim& scale) {
  const auto factor = static_cast<float>(graph::decode_real(scale.sample()));
  if (scale.is_fixed() && !size.is_fixed()) {
    if (factor >= 1 && factor <= 64 && factor == std::floor(factor))
      return size * static_cast<std::int64_t>(factor);
    for (std::int64_t divisor = 2; divisor <= 64; divisor *= 2)
      if (factor * static_cast<float>(divisor) == 1) return size / divisor;
  }
  return Dim::apply("scaled", {size, scale}, [](std::span<const std::int64_t> x) {
    const float product = static_cast<float>(graph::decode_real(x[1])) * static_cast<float>(x[0]);
    return product >= 0 && product < 0x1p62F ? static_cast<std::int64_t>(product) : -1;
  });
}

void keep_aspect_ratio(const std::vector<AxisChange*>& axes, bool takes_least) {
  std::vector<double> scales;
  scales.reserve(axes.size());
  for (const AxisChange* axis : axes) scales.push_back(axis->at(axis->sizes().pin()).scale);
  const double scale = takes_least ? std::ranges::min(scales) : std::ranges::max(scales);
  for (AxisChange* axis : axes) {
    const double output = std::round(scale * static_cast<double>(axis->input.pin()));
    axis->output = std::abs(output) < 0x1p62 ? static_cast<std::int64_t>(output) : -1;
    axis->scale = graph::encode_real(scale);
    axis->is_rounded = true;
  }
}

std::vector<AxisChange> take_axes(OnnxLayer& layer, const Dims& shape, const Sampling& how) {
  std::vector<AxisChange> axes;
  for (const Dim& extent : shape) axes.push_back({extent, extent});
  Ints named(shape.size());
  std::iota(named.begin(), named.end(), 0);
  named = layer.take<Ints>("axes").value_or(named);
  std::vector<AxisChange*> chosen;
  for (const std::int64_t axis : named)
    chosen.push_back(&axes[layer.positive_axis(axis, std::ssize(shape))]);

  const Dims scales = take_scales(layer);
  const Dims sizes = layer.has_input(3) ? layer.sizes_input(3, "sizes") : Dims();
  if (chosen.empty() || (sizes.empty() ? scales : sizes).size() != chosen.size())
    layer.refuse(fmt::format("it needs {} scales or sizes", chosen.size()));
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (sizes.empty()) chosen[i]->scale = scales[i];
    chosen[i]->output = sizes.empty() ? scaled_size(chosen[i]->input, scales[i]) : sizes[i];
  }
  const std::string policy =
      layer.take_choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!sizes.empty() && policy != "stretch") keep_aspect_ratio(chosen, policy == "not_larger");
  for (const AxisChange* axis : chosen) {
    // Only a positive scale may leave nothing of an axis. Its encoding has its sign.
    const bool is_valid = axis->input == 0    ? axis->output == 0
                          : axis->output >= 1 ? axis->output <= kLongestResizedAxis
                                              : axis->output == 0 && axis->scale.value_or(0) > 0;
    if (!is_valid)
      layer.refuse(
          fmt::format("it cannot resize {} to {}", axis->input.sample(), axis->output.sample()));
  }

  if (!how.crops()) return axes;
  const auto region = layer.has_input(1) ? layer.real_input(1, "roi") : std::vector<double>();
  if (region.size() != 2 * chosen.size()) layer.refuse("its roi does not suit its axes");
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    chosen[i]->region_start = region[i];
    chosen[i]->region_end = region[chosen.size() + i];
  }
  return axes;
}

/// Adds the guards that keep the layer's form the same for all sizes.
void guard_form(const Sampling& how, const std::vector<AxisChange>& axes) {
  // This would move an axis that keeps its size.
  const bool is_by_size = how.transformation == "tf_half_pixel_for_nn";
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const AxisChange& axis = axes[i];
    if (!axis.may_change()) continue;
    if (is_by_size) axis.sizes().pin();
    // A batch size is often taken from another tensor, or written as a number.
    if (i >= 2 || axis.sample().changes()) continue;
    (axis.output - axis.input).pin();
    if (axis.scale) axis.scale->pin();
  }
}

ValueId resized(OnnxLayer& layer, ValueId value, const Sampling& how,
                const std::vector<AxisChange>& axes) {
  if (layer.type(value) == DataType::kFloat32)
    if (const auto attributes = as_core_resize(how, axes))
      return layer.add("Resize", {value}, *attributes);
  for (std::int64_t i = 0; i < std::ssize(axes); ++i)
    if (axes[i].may_change()) value = resize_axis(layer, value, how, axes[i], i);
  return value;
}

void lower_resize(OnnxLayer& layer) {
  const ValueId x = layer.input(0);
  const Sampling how = take_sampling(layer);
  const std::vector<AxisChange> axes = take_axes(layer, layer.dims(x), how);
  Dims shape;
  for (const AxisChange& axis : axes) shape.push_back(axis.output);
  if (shape.has_zero()) return layer.set_output(layer.empty(layer.type(x), shape));
  guard_form(how, axes);
  if (std::ranges::none_of(axes, &AxisChange::may_change)) return layer.set_output(x);
  if (how.mode == "nearest") return layer.set_output(resized(layer, x, how, axes));
  layer.set_output(
      layer.cast_to_nearest(resized(layer, layer.as_float(x), how, axes), layer.type(x)));
}

}  // namespace

OperatorTable resizing_operators() {
  return {{"Resize", {lower_resize, {1, 2, 3}}}, {"Upsample", {lower_resize, {1}}}};
}

}  // namespace tandem::onnx
