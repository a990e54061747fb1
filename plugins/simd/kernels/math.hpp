// Transcendental functions on vectors, to a few units in the last place, with infinities and NaN.
#pragma once

#include "simd/kernels/vector.hpp"

namespace tandem::simd {

/// Coefficients come highest power first.
template <class V, class... Rest>
TANDEM_INLINE Floats<V> polynomial(Floats<V> x, float leading, Rest... rest) {
  Floats<V> sum = V::broadcast(leading);
  ((sum = V::fma(sum, x, V::broadcast(rest))), ...);
  return sum;
}

template <class V>
TANDEM_INLINE typename V::Bits to_bits(Floats<V> x) {
  return __builtin_bit_cast(typename V::Bits, x);
}

template <class V>
TANDEM_INLINE Floats<V> from_bits(typename V::Bits bits) {
  return __builtin_bit_cast(Floats<V>, bits);
}

inline constexpr unsigned kSignBit = 0x80000000U;
inline constexpr unsigned kBitsOfOne = 0x3f800000U;
inline constexpr unsigned kMantissaBits = 23;
// ln 2 in two parts, of which the first can be multiplied by an exponent without rounding.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

template <class V>
TANDEM_INLINE Floats<V> abs(Floats<V> x) {
  return from_bits<V>(to_bits<V>(x) & ~kSignBit);
}

template <class V>
TANDEM_INLINE Floats<V> with_sign_of(Floats<V> x, Floats<V> magnitude) {
  return from_bits<V>(to_bits<V>(magnitude) | (to_bits<V>(x) & kSignBit));
}

/// Halves go to the even number. From 2^23 up every float is whole, so adding that rounds.
template <class V>
TANDEM_INLINE Floats<V> round(Floats<V> x) {
  return abs<V>(x) < 0x1p23F ? with_sign_of<V>(x, (abs<V>(x) + 0x1p23F) - 0x1p23F) : x;
}

template <class V>
TANDEM_INLINE Floats<V> floor(Floats<V> x) {
  const Floats<V> nearest = round<V>(x);
  return nearest > x ? nearest - 1 : nearest;
}

/// Makes `result` NaN in the lanes where `x` is, by setting all their bits.
template <class V>
TANDEM_INLINE Floats<V> with_nans_of(Floats<V> x, Floats<V> result) {
  if constexpr (V::kMinMaxKeepNan) return result;
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself.
  return from_bits<V>(to_bits<V>(result) | __builtin_bit_cast(typename V::Bits, x != x));
}

/// Unlike V::min and V::max, these give NaN if either argument is.
template <class V>
TANDEM_INLINE Floats<V> lesser(Floats<V> a, Floats<V> b) {
  return with_nans_of<V>(a, V::min(a, b));
}

template <class V>
TANDEM_INLINE Floats<V> greater(Floats<V> a, Floats<V> b) {
  return with_nans_of<V>(a, V::max(a, b));
}

/// For the rare functions that go to the C library.
template <class V, class Scalar, class... Vectors>
Floats<V> by_lane(Scalar scalar, Vectors... x) {
  Floats<V> result{};
  for (size_t i = 0; i < V::kLanes; ++i) result[i] = scalar(x[i]...);
  return result;
}

/// The Taylor series, for |x| up to ln(2) / 2.
template <class V>
TANDEM_INLINE Floats<V> expm1_near_zero(Floats<V> x) {
  return x * polynomial<V>(x, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F);
}

template <class V>
TANDEM_INLINE Floats<V> exp(Floats<V> x) {
  // Adding this leaves the nearest integer in the low bits.
  const Floats<V> rounder = V::broadcast(0x1.8p23F);
  x = clamp<V>(x, -105, 89);
  const Floats<V> whole = V::fma(x, V::broadcast(1.44269504F), rounder);
  const Floats<V> n = whole - rounder;
  const Floats<V> rest = V::fma(n, V::broadcast(-kLn2Low), V::fma(n, V::broadcast(-kLn2High), x));
  // 2^n in two factors, so that the product can overflow and underflow as it should.
  const auto half = to_bits<V>(V::fma(n, V::broadcast(0.5F), rounder));
  const Floats<V> first = from_bits<V>((half << kMantissaBits) + kBitsOfOne);
  const Floats<V> second = from_bits<V>(((to_bits<V>(whole) - half) << kMantissaBits) + kBitsOfOne);
  return V::fma(expm1_near_zero<V>(rest), first, first) * second;
}

/// For a softmax's weights. It gives 0 far below 1, which keeps subnormal numbers out of products.
template <class V>
TANDEM_INLINE Floats<V> exp_of_negative(Floats<V> x) {
  const Floats<V> rounder = V::broadcast(0x1.8p23F);
  const Floats<V> whole = V::fma(x, V::broadcast(1.44269504F), rounder);
  const Floats<V> n = whole - rounder;
  const Floats<V> rest = V::fma(n, V::broadcast(-kLn2Low), V::fma(n, V::broadcast(-kLn2High), x));
  const Floats<V> power = from_bits<V>((to_bits<V>(whole) << kMantissaBits) + kBitsOfOne);
  const Floats<V> series =
      polynomial<V>(rest, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F);
  return x < -70 ? Floats<V>{} : series * power;
}

template <class V>
TANDEM_INLINE Floats<V> expm1(Floats<V> x) {
  return abs<V>(x) < 0.34F ? expm1_near_zero<V>(x) : exp<V>(x) - 1;
}

/// For x from -1/2 to 1, as 2 atanh(x / (2 + x)).
template <class V>
TANDEM_INLINE Floats<V> log1p_near_zero(Floats<V> x) {
  const Floats<V> s = x / (x + 2);
  return s * polynomial<V>(s * s, 2.F / 13, 2.F / 11, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3, 2.F);
}

template <class V>
TANDEM_INLINE Floats<V> log(Floats<V> x) {
  constexpr unsigned kBitsOfSqrtHalf = 0x3f3504f3U;
  const auto subnormal = x < 0x1p-126F;
  const auto bits = to_bits<V>(subnormal ? x * 0x1p24F : x) + (kBitsOfOne - kBitsOfSqrtHalf);
  const Floats<V> mantissa = from_bits<V>((bits & 0x007fffffU) + kBitsOfSqrtHalf);
  // The exponent's bits become the low bits of 2^23.
  const Floats<V> exponent =
      from_bits<V>((bits >> kMantissaBits) | 0x4b000000U) -
      (subnormal ? V::broadcast(0x1p23F + 151) : V::broadcast(0x1p23F + 127));
  const Floats<V> result =
      V::fma(exponent, V::broadcast(kLn2High),
             V::fma(exponent, V::broadcast(kLn2Low), log1p_near_zero<V>(mantissa - 1)));
  const Floats<V> undefined = x == 0 ? V::broadcast(-kInfinity) : V::broadcast(__builtin_nanf(""));
  return x > 0 ? (x == kInfinity ? x : result) : undefined;
}

template <class V>
TANDEM_INLINE Floats<V> sigmoid(Floats<V> x) {
  return 1 / (exp<V>(-x) + 1);
}

template <class V>
TANDEM_INLINE Floats<V> tanh(Floats<V> x) {
  const Floats<V> grown = expm1<V>(V::min(V::broadcast(20), abs<V>(x) * 2));
  return with_sign_of<V>(x, grown / (grown + 2));
}

/// Up to here, the products in sine_or_cosine are exact without a fused multiply-add.
inline constexpr float kFarthestAngle = 8192;

/// Takes the nearest zero of the function off x, which leaves the sine of at most pi / 2.
template <class V, bool kIsCosine>
TANDEM_INLINE Floats<V> sine_or_cosine(Floats<V> x) {
  constexpr float kPiInParts[] = {0x1.92p1F, 0x1.fb4p-11F, 0x1.444p-23F, 0x1.68c234p-38F};
  constexpr float kShift = kIsCosine ? 0.5F : 0.F;
  const Floats<V> whole = polynomial<V>(x, 0.318309886F, kShift) + 0x1.8p23F;
  const Floats<V> half_turns = (whole - 0x1.8p23F) - kShift;
  for (const float part : kPiInParts) x = V::fma(half_turns, V::broadcast(-part), x);
  const Floats<V> sine = x * polynomial<V>(x * x, 1.F / 6227020800.F, -1.F / 39916800, 1.F / 362880,
                                           -1.F / 5040, 1.F / 120, -1.F / 6, 1.F);
  return from_bits<V>(to_bits<V>(sine) ^ (to_bits<V>(whole) << 31));
}

/// For x from 0 up: formula 7.1.26 of Abramowitz and Stegun, within 1.5e-7.
template <class V>
TANDEM_INLINE Floats<V> erfc_of_positive(Floats<V> x) {
  const Floats<V> t = 1 / polynomial<V>(x, 0.3275911F, 1.F);
  return t * exp<V>(-x * x) *
         polynomial<V>(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
}

template <class V>
TANDEM_INLINE Floats<V> erf(Floats<V> x) {
  const Floats<V> series =
      x * 1.12837917F *
      polynomial<V>(x * x, -1.F / 1320, 1.F / 216, -1.F / 42, 1.F / 10, -1.F / 3, 1.F);
  return abs<V>(x) < 0.5F ? series : with_sign_of<V>(x, 1 - erfc_of_positive<V>(abs<V>(x)));
}

}  // namespace tandem::simd
