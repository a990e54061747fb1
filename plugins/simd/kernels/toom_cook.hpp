// Derives Winograd's minimal filtering algorithms at compile time, by Toom-Cook interpolation.
//
// The points are pairs +p and -p, then zero if there is room for it, then infinity. With M the
// monic polynomial that vanishes at the finite ones, the input transform for a point p is the
// coefficients of M / (x - p), and for infinity those of M. A pair shares most of that work: M / (x
// -+ p) = x Q +- p Q, where Q = M / (x^2 - p^2) has only every other coefficient.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::simd {

struct Polynomial {
  double coefficients[kMaxPoints] = {1};
};

struct ToomCook {
  size_t pairs = 0;
  bool has_zero = false;
  double points[kMaxPoints] = {};
  Polynomial all;                           ///< M
  Polynomial without_pair[kMaxPoints / 2];  ///< Q
  double powers[kMaxPoints][kMaxPoints] = {};
  double weights[kMaxPoints][kMaxTaps] = {};
  double error_gain = 0;
};

/// The positive points, by their number of points in all. Each set came out of a search for the
/// least error_gain; the usual 1, 2, 3... lose several times more.
inline constexpr double kPositivePoints[kMaxPoints + 1][kMaxPoints / 2] = {
    {},
    {},
    {},
    {},
    {1},
    {0.375, 1.25},
    {0.625, 1.5},
    {0.25, 0.875, 1.75},
    {0.5, 1, 2},
    {0.25, 0.625, 1.25, 2},
    {0.375, 0.875, 1.25, 2.5},
    {},
    {0.3125, 0.625, 1, 1.625, 3}};

/// The monic polynomial whose roots are the first `count` points, less those in [skip, skip_end).
consteval Polynomial with_roots(const double* points, size_t count, size_t skip, size_t skip_end) {
  Polynomial product;
  for (size_t i = 0; i < count; ++i) {
    if (i >= skip && i < skip_end) continue;
    for (size_t k = kMaxPoints; k-- > 0;) {
      product.coefficients[k] =
          (k > 0 ? product.coefficients[k - 1] : 0) - points[i] * product.coefficients[k];
    }
  }
  return product;
}

consteval double sum_of_squares(const double* values, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += values[i] * values[i];
  return sum;
}

consteval ToomCook derive_toom_cook(size_t outputs, size_t taps) {
  const size_t count = outputs + taps - 1;
  const size_t finite = count - 1;
  ToomCook result;
  result.pairs = finite / 2;
  result.has_zero = finite % 2 != 0;
  for (size_t i = 0; i < 2 * result.pairs; ++i) {
    result.points[i] = kPositivePoints[count][i / 2] * (i % 2 == 0 ? 1 : -1);
  }
  result.all = with_roots(result.points, finite, 0, 0);
  for (size_t i = 0; i < result.pairs; ++i) {
    result.without_pair[i] = with_roots(result.points, finite, 2 * i, 2 * i + 2);
  }
  result.weights[finite][taps - 1] = 1;
  result.error_gain = sum_of_squares(result.all.coefficients, count);
  for (size_t i = 0; i < finite; ++i) {
    double* powers = result.powers[i];
    for (size_t k = 0; k < count; ++k) powers[k] = k == 0 ? 1 : powers[k - 1] * result.points[i];
    const Polynomial others = with_roots(result.points, finite, i, i + 1);
    double at_point = 0;
    for (size_t k = 0; k < count; ++k) at_point += others.coefficients[k] * powers[k];
    for (size_t k = 0; k < taps; ++k) result.weights[i][k] = powers[k] / at_point;
    result.error_gain += sum_of_squares(others.coefficients, count) *
                         sum_of_squares(result.weights[i], taps) * sum_of_squares(powers, outputs);
  }
  result.error_gain /= static_cast<double>(outputs * taps);
  return result;
}

template <size_t Outputs, size_t Taps>
inline constexpr ToomCook kToomCook = derive_toom_cook(Outputs, Taps);

}  // namespace tandem::simd
