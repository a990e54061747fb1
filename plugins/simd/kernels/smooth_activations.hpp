// The activations that networks spend most time in, on several vectors at once. Each is a long
// chain of dependent operations, and a processor overlaps too few such chains unless they are
// interleaved.
#pragma once

#include "simd/kernels/math.hpp"

namespace tandem::simd {

template <class V, size_t N>
struct Several {
  /// Applies one step of a formula to each vector. The others' vectors are its further arguments.
  template <class Step, class... Others>
  TANDEM_INLINE Several then(const Step& step, const Others&... others) const {
    Several result;
    TANDEM_UNROLL for (size_t i = 0; i < N; ++i) result.parts[i] =
        step(parts[i], others.parts[i]...);
    return result;
  }

  /// Coefficients come highest power first.
  template <class... Rest>
  TANDEM_INLINE Several polynomial(float leading, Rest... rest) const {
    using X = Floats<V>;
    Several sum = then([=](X) { return V::broadcast(leading); });
    ((sum = sum.then([c = rest](X s, X x) { return V::fma(s, x, V::broadcast(c)); }, *this)), ...);
    return sum;
  }

  Floats<V> parts[N];
};

/// 2^x for x from -126 to 128, where it is infinite.
template <class V, size_t N>
TANDEM_INLINE Several<V, N> power_of_two(const Several<V, N>& x) {
  using X = Floats<V>;
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const auto whole = x.then([](X a) { return a + kRounder; });
  const auto rest = x.then([](X a, X w) { return a - (w - kRounder); }, whole);
  // A minimax fit from -1/2 to 1/2, within 1e-7.
  return rest
      .polynomial(1.32647273e-3F, 9.67151299e-3F, 5.55073358e-2F, 0.240222424F, 0.693147004F, 1.F)
      .then(
          [](X a, X w) { return a * from_bits<V>((to_bits<V>(w) << kMantissaBits) + kBitsOfOne); },
          whole);
}

/// numerator * sigmoid(x).
template <class V, size_t N>
TANDEM_INLINE Several<V, N> times_sigmoid(const Several<V, N>& numerator, const Several<V, N>& x) {
  using X = Floats<V>;
  return power_of_two(x.then([](X a) { return clamp<V>(a * -1.44269504F, -126, 128); }))
      .then([](X power, X a) { return a / (power + 1); }, numerator);
}

template <class V, size_t N>
TANDEM_INLINE Several<V, N> gelu(const Several<V, N>& x) {
  using X = Floats<V>;
  // The logarithm of the normal distribution's tail is smooth. This minimax fit gives the tail
  // within 2e-7 up to here. Beyond, it is under 1e-9.
  constexpr float kFar = 6;
  const auto logarithm =
      x.then([](X a) { return V::min(abs<V>(a), V::broadcast(kFar)); })
          .polynomial(1.22559629e-6F, 1.39977319e-5F, -6.55333512e-4F, 7.76228448e-3F,
                      -5.29720485e-2F, -0.459063441F, -1.15111923F, -1.F);
  return power_of_two(logarithm).then(
      [](X tail, X a) { return a * (a < 0 ? (a < -kFar ? X{} : tail) : 1 - tail); }, x);
}

template <class V, size_t N>
TANDEM_INLINE Several<V, N> gelu_by_tanh(const Several<V, N>& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 sqrt(2 / pi) is 1.5957...
  return times_sigmoid(x, x.then([](Floats<V> a) {
    return a * 1.59576912F * polynomial<V>(a * a, 0.044715F, 1.F);
  }));
}

/// A GEMM's panel has short rows, so the vectors that go together may come from several.
template <class V, class Body>
[[gnu::flatten, gnu::noinline]] void map_several(const Rows& given, Affine affine, Body body) {
  constexpr size_t kAtOnce = 4;
  const Rows rows = given;  // Stores cannot alias a local copy.
  const size_t whole = rows.length / V::kLanes * V::kLanes;
  const auto apply = [&](const auto& x) {
    return body(x).then([=](Floats<V> y) { return polynomial<V>(y, affine.scale, affine.shift); });
  };
  size_t row = 0;
  size_t column = 0;
  for (size_t groups = rows.count * (whole / V::kLanes) / kAtOnce; groups != 0; --groups) {
    Several<V, kAtOnce> x;
    float* outputs[kAtOnce];
    TANDEM_UNROLL for (size_t i = 0; i < kAtOnce; ++i) {
      x.parts[i] = V::load(rows.input + row * rows.input_stride + column);
      outputs[i] = rows.output + row * rows.output_stride + column;
      column += V::kLanes;
      row += column == whole ? 1 : 0;
      column = column == whole ? 0 : column;
    }
    x = apply(x);
    TANDEM_UNROLL for (size_t i = 0; i < kAtOnce; ++i) V::store(outputs[i], x.parts[i]);
  }
  // What is left: the last few whole vectors, and the ragged end of each row.
  for (size_t i = whole == rows.length ? row : 0; i < rows.count; ++i) {
    for (size_t j = i < row ? whole : i == row ? column : 0; j < rows.length; j += V::kLanes) {
      const Several<V, 1> x{
          {load_up_to<V>(rows.input + i * rows.input_stride + j, rows.length - j)}};
      store_up_to<V>(rows.output + i * rows.output_stride + j, apply(x).parts[0], rows.length - j);
    }
  }
}

}  // namespace tandem::simd
