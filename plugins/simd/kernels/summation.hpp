// Sums that stay within 1e-5 however many terms they have.
#pragma once

#include "simd/kernels/vector.hpp"

namespace tandem::simd {

/// A float32 sum of n like terms drifts by up to n / 2^25 of itself. Longer sums go in blocks of
/// this many terms for each lane, and the blocks are added in double precision.
inline constexpr size_t kSumBlock = 128;

/// A total in double precision for each lane.
template <class V>
struct WideSum {
  TANDEM_INLINE void add(Floats<V> block) {
    TANDEM_UNROLL for (size_t i = 0; i < V::kLanes; ++i) lanes[i] += block[i];
  }
  TANDEM_INLINE Floats<V> rounded() const {
    Floats<V> sum{};
    TANDEM_UNROLL for (size_t i = 0; i < V::kLanes; ++i) sum[i] = static_cast<float>(lanes[i]);
    return sum;
  }

  double lanes[V::kLanes] = {};
};

/// The sum of `count` vectors that start one float apart.
template <class V>
TANDEM_INLINE Floats<V> sum_of_shifts(const float* first, size_t count) {
  const auto block = [first](size_t begin, size_t end) {
    Floats<V> sum = V::load(first + begin);
    for (size_t k = begin + 1; k < end; ++k) sum += V::load(first + k);
    return sum;
  };
  if (count <= kSumBlock) return block(0, count);
  WideSum<V> total;
  for (size_t k = 0; k < count; k += kSumBlock) {
    total.add(block(k, count - k < kSumBlock ? count : k + kSumBlock));
  }
  return total.rounded();
}

// GCC 14 takes a vector that is written lane by lane for an uninitialised one.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
/// Each round folds the upper lanes onto the lower ones.
template <class V, class Join>
TANDEM_INLINE float fold_lanes(Floats<V> totals, Join join) {
  TANDEM_UNROLL for (size_t half = V::kLanes / 2; half != 0; half /= 2) {
    Floats<V> upper = totals;
    TANDEM_UNROLL for (size_t i = 0; i < V::kLanes; ++i) upper[i] = totals[i ^ half];
    totals = join(upper, totals);
  }
  return totals[0];
}
#pragma GCC diagnostic pop

/// Joins term(x) over a row in float32, which is right for a minimum, a maximum or a short sum.
template <class V, class Term, class Join>
float fold_row(const float* row, size_t length, float neutral, Term term, Join join) {
  const size_t whole = length / V::kLanes * V::kLanes;
  Floats<V> totals = V::broadcast(neutral);
  if (whole != length) {
    Floats<V> lanes{};
    TANDEM_UNROLL for (size_t i = 0; i < V::kLanes; ++i) lanes[i] = static_cast<float>(i);
    const Floats<V> tail = term(V::load_first(row + whole, length - whole));
    totals = lanes < static_cast<float>(length - whole) ? tail : totals;
  }
  const auto at = [&](size_t k) __attribute__((always_inline)) { return term(V::load(row + k)); };
  size_t j = 0;
  // Four vectors join each other first, or each would wait for the one before it.
  for (; j + 4 * V::kLanes <= whole; j += 4 * V::kLanes) {
    totals = join(
        join(join(at(j), at(j + V::kLanes)), join(at(j + 2 * V::kLanes), at(j + 3 * V::kLanes))),
        totals);
  }
  for (; j < whole; j += V::kLanes) totals = join(at(j), totals);
  return fold_lanes<V>(totals, join);
}

/// The sum of term(x) over a row.
template <class V, class Term>
double sum_row(const float* row, size_t length, Term term) {
  constexpr size_t kBlock = kSumBlock * V::kLanes;
  double total = 0;
  for (size_t j = 0; j < length; j += kBlock) {
    total += fold_row<V>(row + j, length - j < kBlock ? length - j : kBlock, 0, term,
                         [](Floats<V> a, Floats<V> b) { return a + b; });
  }
  return total;
}

/// Every factor adds its rounding error, so blocks would not help: all are taken in double.
template <class V>
double multiply_row(const float* row, size_t length) {
  double lanes[V::kLanes];
  for (double& lane : lanes) lane = 1;
  size_t j = 0;
  for (; j + V::kLanes <= length; j += V::kLanes) {
    TANDEM_UNROLL for (size_t i = 0; i < V::kLanes; ++i) lanes[i] *= row[j + i];
  }
  double product = 1;
  for (; j < length; ++j) product *= row[j];
  for (const double lane : lanes) product *= lane;
  return product;
}

}  // namespace tandem::simd
