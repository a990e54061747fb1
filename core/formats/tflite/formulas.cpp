// Rare functions, bits and spectra, as formulas of core operators.
#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "formats/bitwise.hpp"
#include "formats/fourier.hpp"
#include "formats/tflite/layer.hpp"

namespace tandem::tflite {
namespace {

Term angle(TfliteLayer& layer) {
  const Term y = layer.term(0);
  const Term x = layer.term(1);
  const Term zero = x.number(0);
  // The reciprocal shows the sign of a zero.
  const auto is_negative = [&](const Term& v) { return less(v + v.number(1) / v, zero); };
  // Two zeros and two infinities have no quotient.
  const Term slope =
      where(equal(y.apply("Abs"), x.apply("Abs")), y.apply("Sign") * x.apply("Sign"), y / x);
  const Term half_turn =
      where(is_negative(y), x.number(-std::numbers::pi), x.number(std::numbers::pi));
  return slope.apply("Atan") + where(is_negative(x), half_turn, zero);
}

Term bucket(TfliteLayer& layer) {
  const std::vector<float>& edges = layer.options().boundaries;
  const Term x(layer, layer.as_float(layer.term(0).id()));
  const Term boundaries(layer, layer.add_constant(constant_of(edges, {std::ssize(edges)})));
  // Counted from the top, so that NaN is in the last bucket.
  const Term above = less(x.unsqueeze(-1), boundaries.cast(x.type())).cast(DataType::kInt32);
  return static_cast<double>(edges.size()) - above.reduce("ReduceSum", -1).squeeze(-1);
}

/// The range is moved a little, so that one of its steps is exactly zero.
void fake_quantise(TfliteLayer& layer) {
  const Options& options = layer.options();
  if (options.bits < 2 || options.bits > 16 || !(options.min < options.max))
    layer.refuse("it needs 2 to 16 bits, and a min below its max");
  const auto steps = static_cast<float>((1 << options.bits) - (options.narrow_range ? 2 : 1));
  const float step = (options.max - options.min) / steps;
  const float zero = std::round(std::clamp(-options.min / step, 0.F, steps));
  Placed x = layer.clip(layer.input(), -zero * step, (steps - zero) * step);
  const Term counted = (Term(layer, x.value) + zero * step) * (1 / step);
  x.value = ((counted + 0.5).apply("Floor") * step - zero * step).id();
  layer.set_output(x);
}

/// Its outputs are the real and the imaginary parts.
void real_fourier_transform(TfliteLayer& layer) {
  const Ints lengths = layer.integers(1, 2);
  Term spectra = FourierTransform{lengths[1], false, true}.apply(layer.term(0).unsqueeze(-1));
  if (lengths[0] != 1 || spectra.dim(-3) != 1) {
    Ints order = dense_order(spectra.rank());
    std::swap(order[spectra.positive(-3)], order[spectra.positive(-2)]);
    spectra = FourierTransform{lengths[0]}.apply(spectra.transpose(order)).transpose(order);
  }
  for (const int part : {0, 1}) spectra.at(-1, part).set_as_output(part);
}

Term magnitude(TfliteLayer& layer) {
  const Term real = layer.term(0);
  const Term imaginary = layer.term(1);
  const Term length = (real * real + imaginary * imaginary).apply("Sqrt");
  layer.keep_in_float32();
  return length;
}

}  // namespace

void add_formula_lowerings(Lowerings& table) {
  table["ATAN2"] = giving(angle);
  table["BUCKETIZE"] = giving(bucket);
  table["FAKE_QUANT"] = fake_quantise;
  table["BITWISE_XOR"] = giving(
      [](TfliteLayer& layer) { return bitwise(Bitwise::kXor, layer.term(0), layer.term(1)); });
  table["RIGHT_SHIFT"] =
      giving([](TfliteLayer& layer) { return shifted_bits(layer.term(0), layer.term(1), false); });
  table["BITCAST"] =
      giving([](TfliteLayer& layer) { return reinterpreted(layer.term(0), layer.output_type()); });
  table["RFFT2D"] = real_fourier_transform;
  table["COMPLEX_ABS"] = giving(magnitude);
  table["REAL"] = [](TfliteLayer& layer) { layer.set_output(layer.input(0)); };
  table["IMAG"] = [](TfliteLayer& layer) { layer.set_output(layer.input(1)); };
}

}  // namespace tandem::tflite
