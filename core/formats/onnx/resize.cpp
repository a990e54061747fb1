// Lowers ONNX's Resize and Upsample: to the core Resize where that samples the same places, and
// otherwise, an axis at a time, to a weighted sum of gathered elements.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tandem/sdk/resize.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/layer.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

struct Axis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  double scale = 1;
  double unrounded_output = 1;
  double region_start = 0;
  double region_end = 1;

  bool changes() const {
    return scale != 1 || input != output || region_start != 0 || region_end != 1;
  }
};

struct Sampling {
  std::string mode;
  std::string transformation = "asymmetric";
  std::string rounding;  ///< Empty before opset 11: down when enlarging, and else up.
  double cubic_coefficient = -0.75;
  bool excludes_outside = false;
  bool antialiases = false;
  float outside_value = 0;

  bool crops() const { return transformation == "tf_crop_and_resize"; }
};

Sampling take_sampling(Layer& layer) {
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

/// Where output position `i` lies in the input.
template <class Real>
Real source_of(const Sampling& how, const Axis& axis, std::int64_t i) {
  const std::string& way = how.transformation;
  const auto x = static_cast<Real>(i);
  const auto scale = static_cast<Real>(axis.scale);
  const auto last = static_cast<Real>(axis.input - 1);
  const auto span = static_cast<Real>(axis.output - 1);
  const Real half = 0.5;
  if (way == "asymmetric") return x / scale;
  if (way == "tf_half_pixel_for_nn") return (x + half) / scale;
  if (way == "align_corners") return axis.output == 1 ? 0 : x * last / span;
  if (way == "pytorch_half_pixel" && axis.output == 1) return 0;
  if (how.crops()) {
    const auto start = static_cast<Real>(axis.region_start);
    const auto end = static_cast<Real>(axis.region_end);
    return axis.output == 1 ? half * (start + end) * last
                            : start * last + x * (end - start) * last / span;
  }
  const double lost = 1 - static_cast<double>(axis.output) / axis.unrounded_output;
  const Real shift = way == "half_pixel_symmetric" ? static_cast<Real>(lost) * (last + 1) / 2 : 0;
  return shift + (x + half) / scale - half;
}

/// In float32, as ONNX Runtime does: the rounding decides between two pixels. A place that misses
/// the middle of two only by that rounding counts as their middle.
std::int64_t nearest_of(const Sampling& how, const Axis& axis, std::int64_t i) {
  const float x =
      std::clamp(source_of<float>(how, axis, i), 0.F, static_cast<float>(axis.input - 1));
  constexpr float kTie = 1e-6F;
  const float fraction = x - std::floor(x);
  const bool up = how.rounding == "round_prefer_floor"  ? fraction - 0.5F > kTie
                  : how.rounding == "round_prefer_ceil" ? fraction - 0.5F >= -kTie
                  : how.rounding.empty()                ? axis.scale < 1
                                                        : how.rounding == "ceil";
  return static_cast<std::int64_t>(up ? std::ceil(x) : std::floor(x));
}

bool samples_alike(const Sampling& how, const Axis& axis, const std::vector<sdk::ResizeTap>& taps) {
  const auto last = static_cast<double>(axis.input - 1);
  for (std::int64_t i = 0; i < axis.output; ++i) {
    const double wanted = how.mode == "nearest"
                              ? static_cast<double>(nearest_of(how, axis, i))
                              : std::clamp(source_of<double>(how, axis, i), 0.0, last);
    // A scale is only a float32.
    if (std::abs(taps[i].first + double{taps[i].weight} - wanted) > 1e-7 * (last + 1)) return false;
  }
  return !how.antialiases || axis.scale >= 1;
}

std::optional<graph::Attributes> as_core_resize(const Sampling& how,
                                                const std::vector<Axis>& axes) {
  if (axes.size() != 4 || axes[0].changes() || axes[1].changes() || how.mode == "cubic" ||
      how.crops())
    return {};
  for (const std::string way : {"asymmetric", "half_pixel", "align_corners"})
    for (const std::string rounding :
         {"floor", "round_prefer_floor", "round_prefer_ceil", "ceil"}) {
      const auto suits = [&](const Axis& axis) {
        return samples_alike(how, axis,
                             sdk::resize_taps(axis.input, axis.output, how.mode, way, rounding));
      };
      if (suits(axes[2]) && suits(axes[3]))
        return {{{"sizes", Ints{axes[2].output, axes[3].output}},
                 {"mode", how.mode},
                 {"coordinate_transformation_mode", way},
                 {"nearest_mode", rounding}}};
    }
  return {};
}

double filter(const Sampling& how, double distance) {
  const double d = std::abs(distance);
  const double a = how.cubic_coefficient;
  if (how.mode == "linear") return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((a * d - 5 * a) * d + 8 * a) * d - 4 * a : 0;
}

/// For each output position of an axis, `count` input positions and their weights.
struct Taps {
  std::int64_t count;
  Ints sources;
  std::vector<float> weights;
};

/// A weight of zero would still let a NaN through, so such taps share the heaviest one's pixel.
void replace_idle_taps(std::span<std::int64_t> sources, std::span<float> weights) {
  const std::size_t heaviest = std::ranges::max_element(weights) - weights.begin();
  weights[heaviest] /= static_cast<float>(1 + std::ranges::count(weights, 0.F));
  for (std::size_t tap = 0; tap < weights.size(); ++tap) {
    if (weights[tap] != 0) continue;
    sources[tap] = sources[heaviest];
    weights[tap] = weights[heaviest];
  }
}

Taps taps_of(const Sampling& how, const Axis& axis) {
  const bool blends = how.mode != "nearest";
  const double squeeze = how.antialiases ? std::min(axis.scale, 1.0) : 1;
  const auto reach = static_cast<std::int64_t>(std::ceil((how.mode == "cubic" ? 2 : 1) / squeeze));
  const std::int64_t count = blends ? 2 * reach : 1;
  // Positions outside a cropped region read one more element, which holds the value for them.
  Taps taps{count, Ints(element_count({axis.output, count}), axis.input)};
  taps.weights.assign(taps.sources.size(), 1 / static_cast<float>(count));
  for (std::int64_t i = 0; i < axis.output; ++i) {
    const auto rough = source_of<float>(how, axis, i);
    if (how.crops() && !(rough >= 0 && rough <= static_cast<float>(axis.input - 1))) continue;
    if (!blends) {
      taps.sources[i] = nearest_of(how, axis, i);
      continue;
    }
    const auto x = source_of<double>(how, axis, i);
    const auto sources = std::span(taps.sources).subspan(i * count, count);
    const auto weights = std::span(taps.weights).subspan(i * count, count);
    for (std::int64_t tap = 0; tap < count; ++tap) {
      const std::int64_t at = static_cast<std::int64_t>(std::floor(x)) - reach + 1 + tap;
      sources[tap] = std::clamp<std::int64_t>(at, 0, axis.input - 1);
      const bool excluded = how.excludes_outside && sources[tap] != at;
      weights[tap] =
          excluded ? 0 : static_cast<float>(filter(how, (static_cast<double>(at) - x) * squeeze));
    }
    const double total = std::reduce(weights.begin(), weights.end(), 0.0);
    for (float& weight : weights) weight = total == 0 ? weight : static_cast<float>(weight / total);
    replace_idle_taps(sources, weights);
  }
  return taps;
}

/// The weighted sums for the output positions from `first` to before `end`.
ValueId blend(Layer& layer, ValueId value, std::int64_t index, const Taps& taps, std::int64_t first,
              std::int64_t end) {
  const auto part = [&]<class T>(const std::vector<T>& all) {
    return std::vector<T>(all.begin() + first * taps.count, all.begin() + end * taps.count);
  };
  Shape shape = layer.shape(value);
  shape[index] = end - first;
  const ValueId weights =
      layer.add_constant(constant_of(part(taps.weights), {shape[index], taps.count, 1}));
  value = layer.gather(value, index, layer.integers(part(taps.sources)));
  value = layer.reshape(value, {flattened(shape, index).first, shape[index], taps.count, -1});
  value = layer.add("Mul", {value, layer.cast(weights, layer.type(value))});
  return layer.reshape(layer.add("ReduceSum", {value}, {{"axis", 2}}), shape);
}

ValueId resize_axis(Layer& layer, ValueId value, const Sampling& how, const Axis& axis,
                    std::int64_t index) {
  const Shape shape = layer.shape(value);
  const Taps taps = taps_of(how, axis);
  if (how.crops()) {
    Ints pads(2 * shape.size(), 0);
    pads[shape.size() + index] = 1;
    value = layer.pad(value, pads, layer.scalar(how.outside_value, layer.type(value)));
  }
  if (how.mode == "nearest") return layer.gather(value, index, layer.integers(taps.sources));

  // The gathered taps outnumber both input and output, so a large axis is done in pieces.
  constexpr std::int64_t kPieceElements = 1 << 18;
  constexpr std::int64_t kMostPieces = 64;
  const std::int64_t lines = element_count(shape) / axis.input;
  const std::int64_t piece =
      std::max(kPieceElements / lines / taps.count, (axis.output + kMostPieces - 1) / kMostPieces);
  std::vector<ValueId> pieces;
  for (std::int64_t first = 0; first < axis.output; first += piece)
    pieces.push_back(blend(layer, value, index, taps, first, std::min(first + piece, axis.output)));
  return pieces.size() == 1 ? pieces[0] : layer.add("Concat", pieces, {{"axis", index}});
}

std::vector<double> numbers_at(const Layer& layer, std::size_t index, const char* role) {
  return layer.has_input(index) ? layer.real_input(index, role) : std::vector<double>();
}

void set_output(const Layer& layer, Axis& axis, double scale, double unrounded, double output) {
  if (!(output >= 1 && output <= 1 << 24))
    layer.refuse(fmt::format("it cannot resize {} to {}", axis.input, unrounded));
  axis.scale = scale;
  axis.unrounded_output = unrounded;
  axis.output = static_cast<std::int64_t>(output);
}

void apply_sizes(Layer& layer, const std::vector<Axis*>& axes, const std::vector<double>& sizes) {
  const std::string policy =
      layer.take_choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<double> scales(sizes.size());
  for (std::size_t i = 0; i < axes.size(); ++i)
    scales[i] = sizes[i] / static_cast<double>(axes[i]->input);
  const auto [least, most] = std::ranges::minmax(scales);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const double scale = policy == "stretch" ? scales[i] : policy == "not_larger" ? least : most;
    const double output = std::round(scale * static_cast<double>(axes[i]->input));
    set_output(layer, *axes[i], scale, output, output);
  }
}

std::vector<Axis> take_axes(Layer& layer, const Shape& shape, const Sampling& how) {
  std::vector<Axis> axes;
  for (const std::int64_t extent : shape)
    axes.push_back({extent, extent, 1, static_cast<double>(extent)});
  Ints named(shape.size());
  std::iota(named.begin(), named.end(), 0);
  named = layer.take<Ints>("axes").value_or(named);
  std::vector<Axis*> chosen;
  for (const std::int64_t axis : named)
    chosen.push_back(&axes[layer.positive_axis(axis, std::ssize(shape))]);

  std::vector<double> scales = numbers_at(layer, layer.opset() < 11 ? 1 : 2, "scales");
  if (const auto listed = layer.take<std::vector<float>>("scales"))
    scales.assign(listed->begin(), listed->end());
  const std::vector<double> sizes = numbers_at(layer, 3, "sizes");
  if (chosen.empty() || (sizes.empty() ? scales : sizes).size() != chosen.size())
    layer.refuse(fmt::format("it needs {} scales or sizes", chosen.size()));
  if (!sizes.empty()) apply_sizes(layer, chosen, sizes);
  for (std::size_t i = 0; sizes.empty() && i < chosen.size(); ++i) {
    const float output = static_cast<float>(scales[i]) * static_cast<float>(chosen[i]->input);
    set_output(layer, *chosen[i], scales[i], output, std::floor(output));
  }
  layer.take_any("keep_aspect_ratio_policy");

  if (!how.crops()) return axes;
  const std::vector<double> region = numbers_at(layer, 1, "roi");
  if (region.size() != 2 * chosen.size()) layer.refuse("its roi does not suit its axes");
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    chosen[i]->region_start = region[i];
    chosen[i]->region_end = region[chosen.size() + i];
  }
  return axes;
}

ValueId resized(Layer& layer, ValueId value, const Sampling& how, const std::vector<Axis>& axes) {
  if (layer.type(value) == DataType::kFloat32)
    if (const auto attributes = as_core_resize(how, axes))
      return layer.add("Resize", {value}, *attributes);
  for (std::int64_t i = 0; i < std::ssize(axes); ++i)
    if (axes[i].changes()) value = resize_axis(layer, value, how, axes[i], i);
  return value;
}

void lower_resize(Layer& layer) {
  const ValueId x = layer.input(0);
  const Sampling how = take_sampling(layer);
  const std::vector<Axis> axes = take_axes(layer, layer.shape(x), how);
  if (std::ranges::none_of(axes, &Axis::changes)) return layer.set_output(x);
  if (how.mode == "nearest") return layer.set_output(resized(layer, x, how, axes));
  layer.set_output(
      layer.cast_to_nearest(resized(layer, layer.as_float(x), how, axes), layer.type(x)));
}

}  // namespace

OperatorTable resizing_operators() {
  return {{"Resize", {lower_resize, {1, 2, 3}}}, {"Upsample", {lower_resize, {1}}}};
}

}  // namespace tandem::onnx
