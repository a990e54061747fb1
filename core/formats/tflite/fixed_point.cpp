#include "formats/tflite/fixed_point.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"

namespace tandem::tflite {
namespace {

// Each number here is an int16. Unless its function says otherwise, 15 of its bits are fractional.

constexpr int kFractionBits = 15;
constexpr int kAlmostOne = INT16_MAX;

int within_int16(int x) { return std::clamp<int>(x, INT16_MIN, INT16_MAX); }
int fixed_constant(double real, int bits = kFractionBits) {
  return static_cast<int>(std::lround(std::ldexp(real, bits)));
}
int fixed_product(int a, int b) { return within_int16((a * b + (1 << 14)) >> kFractionBits); }
int fixed_quotient(int x, int bits) {
  return (x + (x < 0 ? -1 : 1) * (1 << (bits - 1))) / (1 << bits);
}

/// e^x for x up to 0: a Taylor series around -1/8 for x modulo 1/4, and a factor for each higher
/// bit.
int fixed_exp(int x, int integer_bits) {
  if (x == 0) return kAlmostOne;
  const int bits = kFractionBits - integer_bits;
  if (integer_bits > 5 && x < -(32 << bits)) return 0;
  const int quarter = 1 << (bits - 2);
  const int rest = (x & (quarter - 1)) - quarter;
  const int d = rest * (1 << integer_bits) + fixed_constant(0.125);
  const int square = fixed_product(d, d);
  const int high = fixed_quotient(fixed_product(square, square), 2) + fixed_product(square, d);
  const int series = d + fixed_quotient(fixed_product(high, fixed_constant(1. / 3)) + square, 1);
  const int centre = fixed_constant(std::exp(-0.125));
  int result = within_int16(centre + fixed_product(centre, series));
  for (int power = -2; power < std::min(integer_bits, 5); ++power) {
    if (((rest - x) >> (bits + power) & 1) != 0)
      result = fixed_product(result, fixed_constant(std::exp(-std::ldexp(1, power))));
  }
  return result;
}

/// 2 / (1 + x) with 13 fractional bits, by three steps of Newton's method.
int twice_reciprocal_of_one_plus(int x) {
  constexpr int kBits = 13;
  const int half = (x + kAlmostOne + 1) / 2;
  int y = fixed_constant(48. / 17, kBits) + fixed_product(half, fixed_constant(-32. / 17, kBits));
  for (int step = 0; step < 3; ++step)
    y += within_int16(4 * fixed_product(y, (1 << kBits) - fixed_product(half, y)));
  return y;
}

template <class Function>
graph::Constant table_of(const std::string& recipe, Function function) {
  return graph::Constant::derived(
      DataType::kInt16, {1 << 16}, recipe, [=](std::span<std::byte> bytes) {
        auto* entries = reinterpret_cast<std::int16_t*>(bytes.data());
        for (int x = INT16_MIN; x <= INT16_MAX; ++x)
          entries[static_cast<std::uint16_t>(x)] = static_cast<std::int16_t>(function(x));
      });
}

/// (x + the offset for its sign) / divisor, towards zero.
Term divided_with_offsets(const Term& x, const Term& below_zero, const Term& from_zero,
                          const Term& divisor) {
  return (x + where(less(x, x.number(0)), below_zero, from_zero)) / divisor;
}

}  // namespace

graph::Constant sigmoid_table() {
  return table_of("fixed-point sigmoid", [](int x) {
    if (x == 0) return fixed_constant(0.5);
    const int upper = within_int16(2 * twice_reciprocal_of_one_plus(fixed_exp(-std::abs(x), 3)));
    return x > 0 ? upper : kAlmostOne - upper;
  });
}

graph::Constant tanh_table(int integer_bits) {
  return table_of(fmt::format("fixed-point tanh {}", integer_bits), [=](int x) {
    if (x == 0) return 0;
    // With one more integer bit, the same number stands for 2 x.
    const int power = fixed_exp(-std::abs(x), integer_bits + 1);
    const int magnitude = within_int16(4 * (twice_reciprocal_of_one_plus(power) - (1 << 13)));
    return x > 0 ? magnitude : -magnitude;
  });
}

/// The format takes a scale as a 31-bit mantissa and a power of two. It rounds the product with the
/// mantissa, with halves upwards, and then rounds the shift. Both fit into one offset.
Term rescaled(const Term& x, const std::vector<float>& scales) {
  graph::Ints mantissas;
  graph::Ints below_zero;
  graph::Ints from_zero;
  graph::Ints divisors;
  for (const float scale : scales) {
    if (!(scale >= 0 && scale < 0x1p30F))
      x.layer().refuse(fmt::format("its scales give the factor {}, which is out of range", scale));
    int exponent = 0;
    const double mantissa = std::frexp(scale < 0x1p-32F ? 0 : scale, &exponent);
    mantissas.push_back(std::llround(std::ldexp(mantissa, 31)));
    divisors.push_back(std::int64_t{1} << (31 - exponent));
    from_zero.push_back(divisors.back() / 2 + (exponent < 0 ? 1 << 30 : 0));
    below_zero.push_back(1 - from_zero.back());
  }
  const auto list = [&](const graph::Ints& numbers) {
    return Term(x.layer(), x.layer().integers(numbers));
  };
  return divided_with_offsets(x * list(mantissas), list(below_zero), list(from_zero),
                              list(divisors));
}

Term shifted_right(const Term& x, int bits) {
  const double divisor = std::ldexp(1, bits);
  return divided_with_offsets(x, x.number(-divisor / 2), x.number(divisor / 2), x.number(divisor));
}

Term saturated(const Term& x, std::int64_t least, std::int64_t most) {
  return x.combine("Max", {x.number(static_cast<double>(least))})
      .combine("Min", {x.number(static_cast<double>(most))});
}

}  // namespace tandem::tflite
