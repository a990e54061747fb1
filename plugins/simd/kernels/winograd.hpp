// Winograd's input and output transforms in one dimension. Once the loops are unrolled every
// coefficient is a constant, and the zeros and ones among them cost nothing.
#pragma once

#include "simd/kernels/toom_cook.hpp"
#include "simd/kernels/vector.hpp"

namespace tandem::simd {

template <class V>
TANDEM_INLINE Floats<V> add_scaled(Floats<V> sum, double factor, Floats<V> value) {
  if (factor == 1) return sum + value;
  if (factor == -1) return sum - value;
  return V::fma(V::broadcast(static_cast<float>(factor)), value, sum);
}

/// The dot product with the coefficients of a monic polynomial that is odd or even.
template <class V, size_t Degree>
TANDEM_INLINE Floats<V> apply(const double* coefficients, const Floats<V>* values) {
  Floats<V> sum = values[Degree];
  TANDEM_UNROLL for (size_t k = Degree % 2; k < Degree; k += 2) {
    sum = add_scaled<V>(sum, coefficients[k], values[k]);
  }
  return sum;
}

/// `lanes` is a constant for whole vectors, so that its tests vanish.
template <class V, size_t Outputs, size_t Taps>
TANDEM_INLINE void transform_input_vector(const WinogradLines& lines, const float* input,
                                          float* output, size_t first, size_t end, size_t lanes) {
  constexpr const ToomCook& kRule = kToomCook<Outputs, Taps>;
  constexpr size_t kPoints = Outputs + Taps - 1;
  Floats<V> x[kPoints];
  size_t offset = 0;
  TANDEM_UNROLL for (size_t i = 0; i < kPoints; ++i) {
    x[i] = Floats<V>{};
    if (i >= first && i < end) {
      x[i] = load_up_to<V>(input + offset, lanes);
      offset += lines.input_step;
    }
  }
  const size_t step = lines.output_step;
  TANDEM_UNROLL for (size_t i = 0; i < kRule.pairs; ++i, output += 2 * step) {
    const Floats<V> shared = apply<V, kPoints - 3>(kRule.without_pair[i].coefficients, x + 1);
    const Floats<V> signed_part = apply<V, kPoints - 3>(kRule.without_pair[i].coefficients, x);
    V::store(output, add_scaled<V>(shared, kRule.points[2 * i], signed_part));
    V::store(output + step, add_scaled<V>(shared, -kRule.points[2 * i], signed_part));
  }
  if constexpr (kRule.has_zero) {
    V::store(output, apply<V, kPoints - 2>(kRule.all.coefficients + 1, x));
    output += step;
  }
  V::store(output, apply<V, kPoints - 1>(kRule.all.coefficients, x));
}

/// Writes whole vectors.
template <class V, size_t Outputs, size_t Taps>
void transform_input(const WinogradLines& given) {
  TANDEM_PRECONDITION(given.first <= given.end && given.end <= Outputs + Taps - 1);
  const WinogradLines lines = given;  // Stores cannot alias a local copy.
  const size_t whole = lines.channels / V::kLanes * V::kLanes;
  const bool inside = lines.first == 0 && lines.end == Outputs + Taps - 1;
  for (size_t line = 0; line < lines.count; ++line) {
    const float* input = lines.input + line * lines.input_stride;
    float* output = lines.output + line * lines.output_stride;
    size_t c = 0;
    for (; inside && c < whole; c += V::kLanes) {
      transform_input_vector<V, Outputs, Taps>(lines, input + c, output + c, 0, kMaxPoints,
                                               V::kLanes);
    }
    for (; c < whole; c += V::kLanes) {
      transform_input_vector<V, Outputs, Taps>(lines, input + c, output + c, lines.first, lines.end,
                                               V::kLanes);
    }
    if (c < lines.channels) {
      transform_input_vector<V, Outputs, Taps>(lines, input + c, output + c, lines.first, lines.end,
                                               lines.channels % V::kLanes);
    }
  }
}

template <class V, size_t Outputs, size_t Taps>
TANDEM_INLINE void transform_output_vector(const WinogradLines& lines,
                                           const WinogradEpilogue& finish, size_t line, size_t c,
                                           size_t lanes) {
  constexpr const ToomCook& kRule = kToomCook<Outputs, Taps>;
  const float* input = lines.input + line * lines.input_stride + c;
  const size_t step = lines.input_step;
  const Floats<V> bias =
      finish.bias != nullptr ? load_up_to<V>(finish.bias + c, lanes) : Floats<V>{};
  Floats<V> y[Outputs];
  TANDEM_UNROLL for (size_t k = 0; k < Outputs; ++k) y[k] = bias;
  TANDEM_UNROLL for (size_t i = 0; i < kRule.pairs; ++i, input += 2 * step) {
    const Floats<V> plus = V::load(input);
    const Floats<V> minus = V::load(input + step);
    TANDEM_UNROLL for (size_t k = 0; k < Outputs; ++k) {
      y[k] = add_scaled<V>(y[k], kRule.powers[2 * i][k], k % 2 == 0 ? plus + minus : plus - minus);
    }
  }
  if constexpr (kRule.has_zero) {
    y[0] += V::load(input);
    input += step;
  }
  y[Outputs - 1] += V::load(input);

  float* output = lines.output + line * lines.output_stride + c;
  TANDEM_UNROLL for (size_t k = 0; k < Outputs; ++k) {
    if (k == lines.end) break;
    if (finish.addend != nullptr) {
      y[k] += load_up_to<V>(
          finish.addend + line * finish.addend_stride + k * finish.addend_step + c, lanes);
    }
    store_up_to<V>(output + k * lines.output_step,
                   clamp<V>(y[k], finish.clamp.min, finish.clamp.max), lanes);
  }
}

/// Reads whole vectors.
template <class V, size_t Outputs, size_t Taps>
void transform_output(const WinogradLines& given, const WinogradEpilogue& given_finish) {
  TANDEM_PRECONDITION(given.end <= Outputs);
  const WinogradLines lines = given;
  const WinogradEpilogue finish = given_finish;
  for (size_t line = 0; line < lines.count; ++line) {
    size_t c = 0;
    for (; c + V::kLanes <= lines.channels; c += V::kLanes) {
      transform_output_vector<V, Outputs, Taps>(lines, finish, line, c, V::kLanes);
    }
    if (c < lines.channels) {
      transform_output_vector<V, Outputs, Taps>(lines, finish, line, c, lines.channels % V::kLanes);
    }
  }
}

template <class V, size_t Outputs, size_t Taps>
consteval WinogradTransform make_transform() {
  constexpr const ToomCook& kRule = kToomCook<Outputs, Taps>;
  static_assert(Taps <= kMaxTaps && Outputs + Taps - 1 <= kMaxPoints);
  WinogradTransform transform{Outputs,
                              Taps,
                              Outputs + Taps - 1,
                              kRule.error_gain,
                              {},
                              transform_input<V, Outputs, Taps>,
                              transform_output<V, Outputs, Taps>};
  for (size_t i = 0; i < transform.points; ++i) {
    for (size_t k = 0; k < Taps; ++k) {
      transform.weights[i][k] = static_cast<float>(kRule.weights[i][k]);
    }
  }
  return transform;
}

template <class V>
inline constexpr WinogradTransform kTransforms[] = {
    make_transform<V, 2, 3>(), make_transform<V, 4, 3>(), make_transform<V, 5, 3>(),
    make_transform<V, 6, 3>(), make_transform<V, 4, 4>(), make_transform<V, 2, 5>(),
    make_transform<V, 4, 5>(), make_transform<V, 2, 7>(), make_transform<V, 6, 7>()};

}  // namespace tandem::simd
