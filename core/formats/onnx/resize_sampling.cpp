#include "formats/onnx/resize_sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tandem/sdk/resize.hpp>

#include "base/elements.hpp"

namespace tandem::onnx {
namespace {

/// Where output position `i` lies in the input.
template <class Real>
Real source_of(const Sampling& how, const ResizedAxis& axis, std::int64_t i) {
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
std::int64_t nearest_of(const Sampling& how, const ResizedAxis& axis, std::int64_t i) {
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

double filter(const Sampling& how, double distance) {
  const double d = std::abs(distance);
  const double a = how.cubic_coefficient;
  if (how.mode == "linear") return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? ((a * d - 5 * a) * d + 8 * a) * d - 4 * a : 0;
}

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

double squeeze_of(const Sampling& how, const ResizedAxis& axis) {
  return how.antialiases ? std::min(axis.scale, 1.0) : 1;
}

}  // namespace

bool samples_alike(const Sampling& how, const ResizedAxis& axis, const std::string& transformation,
                   const std::string& rounding) {
  const auto taps = sdk::resize_taps(axis.input, axis.output, how.mode, transformation, rounding);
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

std::int64_t tap_count(const Sampling& how, const ResizedAxis& axis) {
  if (how.mode == "nearest") return 1;
  return 2 * static_cast<std::int64_t>(
                 std::ceil((how.mode == "cubic" ? 2 : 1) / squeeze_of(how, axis)));
}

Taps taps_of(const Sampling& how, const ResizedAxis& axis) {
  const bool blends = how.mode != "nearest";
  const double squeeze = squeeze_of(how, axis);
  const std::int64_t count = tap_count(how, axis);
  const std::int64_t reach = count / 2;
  // Positions outside a cropped region read one more element, which holds the value for them.
  Taps taps{count, graph::Ints(element_count({axis.output, count}), axis.input)};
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

}  // namespace tandem::onnx
