#include <algorithm>
#include <cmath>
#include <tandem/layers.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/npy_constant.hpp"
#include "graph/constant.hpp"

namespace tandem {
namespace {

Shape without_leading_ones(const Shape& shape) {
  return {std::ranges::find_if(shape, [](std::int64_t size) { return size != 1; }), shape.end()};
}

graph::Constant open_weight(const std::filesystem::path& file, const Shape& shape) {
  const graph::Constant stored = io::npy_constant(file);
  if (without_leading_ones(stored.shape()) != without_leading_ones(shape))
    fail("{} has the shape {}", file.string(), to_string(stored.shape()));
  const DataType type = stored.type();
  if (type != DataType::kFloat32 && type != DataType::kFloat16 && type != DataType::kFloat64)
    fail("{} holds {}, not floating-point numbers", file.string(), to_string(type));
  return stored.converted(DataType::kFloat32).reshaped(shape);
}

/// SplitMix64's output function.
std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// Unlike <random>, it is the same in every standard library, and fast enough to run at each load.
void fill_uniform(std::span<float> values, float low, float high, std::uint64_t seed) {
  constexpr std::int32_t kLevels = 1 << 24;
  const float step = (high - low) / kLevels;
  std::uint64_t state = mix(seed);
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const std::uint64_t bits = mix(state += 0x9E3779B97F4A7C15);
    values[i] = low + step * static_cast<float>(static_cast<std::int32_t>(bits >> 40));
    if (i + 1 < values.size())
      values[i + 1] = low + step * static_cast<float>(static_cast<std::int32_t>(bits % kLevels));
  }
}

}  // namespace

Accessor::Accessor(Source source) : source_(std::move(source)) {}

Accessor Accessor::npy(std::filesystem::path file) {
  return Accessor(
      [file = std::move(file)](const Shape& shape) { return open_weight(file, shape); });
}

Accessor Accessor::constant(float value) {
  return Accessor([value](const Shape& shape) {
    const auto fill = [value](std::span<std::byte> bytes) {
      std::fill_n(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof value, value);
    };
    return graph::Constant::derived(DataType::kFloat32, shape, fmt::format("all {}", value), fill);
  });
}

Accessor Accessor::uniform(float low, float high, std::uint64_t seed) {
  return callback(
      [=](const Shape&, std::span<float> values) { fill_uniform(values, low, high, seed); });
}

Accessor Accessor::random(std::uint64_t seed, float gain) {
  return callback([=](const Shape& shape, std::span<float> values) {
    // He's variance, 2 / fan-in, is that of a uniform distribution with this bound.
    const std::size_t fan_in = shape.empty() ? 1 : values.size() / shape[0];
    const float bound = gain * std::sqrt(6.0F / static_cast<float>(fan_in));
    fill_uniform(values, -bound, bound, seed);
  });
}

Accessor Accessor::callback(Callback fill) {
  if (!fill) fail("an accessor's callback is empty");
  return Accessor([fill = std::move(fill)](const Shape& shape) {
    return graph::Constant(DataType::kFloat32, shape, [fill, shape](std::span<std::byte> bytes) {
      fill(shape, {reinterpret_cast<float*>(bytes.data()), element_count(shape)});
    });
  });
}

}  // namespace tandem
