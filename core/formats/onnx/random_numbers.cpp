// Lowers ONNX's random operators. A run has no state, so each layer draws the same numbers in all.
// Inside loops, the numbers of their turns follow a layer's own input.
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "base/digest.hpp"
#include "base/fail.hpp"
#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

/// From 0 up to 1. The standard fixes the engine's numbers, but not those of its distributions.
float draw_fraction(std::mt19937_64& engine) {
  return static_cast<float>(engine() >> 40) * 0x1p-24F;
}

/// Standard normal numbers, or else fractions. Without a seed, the layer's name serves as one.
Term draw(OnnxLayer& layer, const Dims& shape, bool is_normal) {
  const auto given = layer.take<float>("seed");
  const std::uint64_t seed = given ? std::bit_cast<std::uint32_t>(*given) : hash64(layer.name());
  Dims turns;
  for (auto loop = layer.take_int(kEnclosingLoops, 0); loop > 0; --loop)
    turns.push_back(layer.sizes_input(static_cast<std::size_t>(loop), "turn").at(0));
  const auto fill = [=](std::span<const std::int64_t> counts, std::span<float> numbers) {
    std::mt19937_64 engine(seed);
    for (const std::int64_t turn : counts) engine.seed(engine() + static_cast<std::uint64_t>(turn));
    for (float& number : numbers) {
      number = draw_fraction(engine);
      if (!is_normal) continue;
      const float angle = 2 * std::numbers::pi_v<float> * draw_fraction(engine);
      number = std::sqrt(-2 * std::log(1 - number)) * std::cos(angle);  // Box and Muller's method.
    }
  };
  return {layer, layer.generated<float>(shape, turns, fill)};
}

void set_drawn_output(OnnxLayer& layer, const Term& numbers) {
  const auto number = layer.take<std::int64_t>("dtype");
  const auto type = number               ? data_type(*number)
                    : layer.has_input(0) ? layer.declared_input_type(0)
                                         : DataType::kFloat32;
  if (!type) layer.refuse(fmt::format("ONNX's element type {} is not supported", *number));
  layer.set_output(numbers.cast(computed_type(*type)).id(), 0, type);
}

void lower_random(OnnxLayer& layer) {
  const Dims shape = layer.op().ends_with("Like") ? operand(layer, 0).dims()
                                                  : Dims(layer.require<graph::Ints>("shape"));
  const auto setting = [&](const char* name, float otherwise) {
    return layer.take<float>(name).value_or(otherwise);
  };
  const bool is_normal = layer.op().starts_with("RandomNormal");
  const float offset = setting(is_normal ? "mean" : "low", 0);
  const float scale = is_normal ? setting("scale", 1) : setting("high", 1) - offset;
  set_drawn_output(layer, draw(layer, shape, is_normal) * scale + offset);
}

void lower_bernoulli(OnnxLayer& layer) {
  const Term chances = operand(layer, 0);
  set_drawn_output(layer, less(draw(layer, chances.dims(), false).cast(chances.type()), chances));
}

/// A sample is the number of classes whose running total of chances does not pass its draw.
void lower_multinomial(OnnxLayer& layer) {
  const Term logits = operand(layer, 0, 2).cast(DataType::kFloat32);
  const std::int64_t samples = layer.take_int("sample_size", 1);
  const auto type = data_type(layer.take_int("dtype", static_cast<int>(DataType::kInt32)));
  if (samples < 1 || (type != DataType::kInt32 && type != DataType::kInt64))
    layer.refuse("it needs a positive sample_size, and a dtype of int32 or int64");
  const Term totals =
      logits.apply("Softmax", {{"axis", 1}}).apply("CumSum", {{"axis", 1}}).unsqueeze(1);
  const Term draws =
      draw(layer, {logits.dim(0), samples, 1}, false) * totals.slice(2, logits.dim(1) - 1, 1);
  at_most(totals, draws).cast(*type).reduce("ReduceSum", 2).squeeze(2).set_as_output();
  layer.keep_in_float32();
}

}  // namespace

OperatorTable random_operators() {
  constexpr std::size_t kMostLoops = 32;
  std::vector<std::size_t> turns(kMostLoops);
  std::iota(turns.begin(), turns.end(), 1);
  const Operator random{lower_random, turns};
  return {{"Bernoulli", {lower_bernoulli, turns}},
          {"Multinomial", {lower_multinomial, turns}},
          {"RandomNormal", random},
          {"RandomNormalLike", random},
          {"RandomUniform", random},
          {"RandomUniformLike", random}};
}

}  // namespace tandem::onnx
